"""The rows of a pile to label next, as a table that `adapt` reads back once it is filled in."""

import logging
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.classifiers.choosing import check_request, most_informative
from metalearn.classifiers.classifier import Classifier
from metalearn.data.dataset import (
    Coded,
    Dataset,
    InputKind,
    as_texts,
    example_fingerprints,
    fingerprints,
)
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.doubts import id_columns, with_shared_ids, without_row_numbers
from metalearn.data.readers.loading import list_inputs
from metalearn.data.readers.names import (
    AT_RANDOM,
    CHOSEN,
    DRAWN,
    LABEL_HEADERS,
    SUGGESTED,
    is_image,
    plain,
)
from metalearn.data.readers.options import Reading
from metalearn.encoders import fit_encoder
from metalearn.encoders.backbone import BackboneChoice
from metalearn.errors import InputError
from metalearn.reading import InputOptions, checked_options

logger = logging.getLogger(__name__)

_RESERVED_ONE_IN, _COLUMNS_HASHED, _ROWS_OF_A_GROUP = 4, 20, 3
_MAY_CHANGE = re.compile("|".join([*LABEL_HEADERS, "id", "column0", "unnamed.*", "_*index.*"]))
"""Labels get filled in, and rows get numbered anew."""


def suggest(
    classifier: Classifier | None,
    inputs: Any,
    count: int = 100,
    *,
    at_random: bool = False,
    seed: int = 0,
    trunk: str | None = None,
    image_size: int | None = None,
    crop: bool = True,
    **reading: Any,
) -> dict[str, list[str]]:
    """The columns that `metalearn suggest` writes. The backbone's options are for no classifier."""
    check_request(count, seed)
    reading = checked_options(reading, InputOptions)
    if classifier:
        pile = classifier._record.encoder.listed(inputs, classifier._reading(reading))
    else:
        is_list = isinstance(inputs, str | Path) and str(inputs).lower().endswith(".txt")
        pile = without_row_numbers(list_inputs(inputs, Reading(**reading, needs_texts=is_list)))
    _input_columns(pile.take(np.arange(1)))  # It refuses inputs that no table can hold.
    reserved = _reserved_rows(pile, seed)
    rows = reserved if at_random else np.setdiff1d(np.arange(len(pile.inputs)), reserved)
    if not len(rows := rows[~_has_label(pile)[rows]]):
        raise InputError(f"{pile.name} has too few rows without a label. Give a larger pile.")
    labels = list[str]()
    if classifier or at_random:
        announce(pile)
    if classifier:
        read = pile.take(rows)
        read = replace(read, inputs=classifier._record.encoder.conform(read.inputs))
        if at_random:
            found = example_fingerprints(classifier._embedded(read, cache=True))
            rows = rows[_is_unseen(found, classifier._evidence.seen)]
        else:
            chosen, labels = classifier._suggested(read, count, seed)
            rows = rows[chosen]
    elif not at_random:
        encoder, embedded = fit_encoder(pile, BackboneChoice(trunk, image_size, crop))
        rows = rows[encoder.known_shares(pile)[rows] > 0]
        if len(points := embedded.inputs[rows]) and not encoder.is_pretrained:
            points = encoder.fitted_to(points, np.zeros(len(rows), int)).conform(points)
        rows = rows[most_informative(points, count, seed)]
    if len(rows := rows[:count]) < count:
        logger.warning(
            "Only %d rows are left to give. A quarter of a pile is for --at-random, and the rest "
            "for choosing.",
            len(rows),
        )
    given, blank = pile.take(rows), [""] * len(rows)
    drawn = [f"{AT_RANDOM} {x + 1}" if at_random else CHOSEN for x in range(len(rows))]
    ids = {"index": list(map(str, rows))} | id_columns(given, shared=True)
    # A likely label would sway whoever labels the sample, and so flatter the certificate.
    return ids | _input_columns(given) | {SUGGESTED: labels or blank, "label": blank, DRAWN: drawn}


def _reserved_rows(pile: Dataset, seed: int) -> np.ndarray:
    """A random quarter of the rows, in random order. They are for samples, and never chosen.

    What choosing leaves of a pile is easier than new inputs are, so a sample can't come from that.
    A row's content decides, and so sorting the pile or adding to it changes no row's side.
    """
    contents = fingerprints(_contents(pile))
    copies = np.column_stack([contents, _earlier_copies(contents)])
    sides, ids = fingerprints(copies), id_columns(pile, shared=True)
    groups = with_shared_ids(pile, {x: Coded.of(cells) for x, cells in ids.items()}).shared_ids
    if groups is not None:  # All the rows of one patient must be on one side.
        sides = np.where(groups == "", sides, fingerprints(as_texts(groups)))
    rows = np.flatnonzero(sides % _RESERVED_ONE_IN == 0)
    seeded = np.column_stack([copies[rows], np.full(len(rows), seed, np.uint64)])
    rows = rows[np.argsort(fingerprints(seeded))]
    if groups is None:
        return rows
    # A certificate counts groups equally, so a large one must be no likelier to be drawn.
    places = fingerprints(np.column_stack([sides[rows], seeded[:, -1]]))
    return rows[np.lexsort((places, _earlier_copies(places) // _ROWS_OF_A_GROUP))]


def _is_unseen(found: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each fingerprint that was `seen` accounts for one copy only, as a sample may have repeats."""
    counts = Counter(seen.tolist())
    return _earlier_copies(found) >= np.array([counts[x] for x in found.tolist()])


def _has_label(pile: Dataset) -> np.ndarray:
    """The rows that a column of labels covers. One that covers them all is something else."""
    headers = (x for x in pile.cells if plain(x) in LABEL_HEADERS and x not in pile.schema)
    filled = (np.strings.strip(as_texts(pile.column(x))) != "" for x in headers)
    return next((x for x in filled if not x.all()), np.zeros(len(pile.inputs), bool))


def _input_columns(rows: Dataset) -> dict[str, list[str]]:
    """The columns from which `adapt` reads these inputs again."""
    if rows.cells and {*rows.schema.values()}.isdisjoint({"file", "image"}) and rows.schema:
        return {header: rows.column(header) for header in rows.schema}
    if (kind := InputKind.of(rows.inputs)) is InputKind.TEXTS:
        return {"text": rows.inputs.tolist()}
    if kind is InputKind.VECTORS and not rows.features:
        names = {"id": list(rows.files)} if rows.files else {}
        return names | {"vector": [f"[{' '.join(map(str, row))}]" for row in rows.inputs]}
    return {"file_name": [str(path.absolute()) for path in _image_files(rows)]}


def _contents(pile: Dataset) -> np.ndarray:
    """What stays the same for each row, whichever classifier reads the pile."""
    if pile.cells and {"vector", "file", "image"}.isdisjoint(pile.schema.values()):
        headers = sorted(x for x in pile.cells if pile.cells[x].is_plain)
        some = [x for x in headers if not _MAY_CHANGE.fullmatch(plain(x))][:_COLUMNS_HASHED]
        return as_texts(map(repr, zip(*map(pile.column, some or headers), strict=True)))
    if InputKind.of(pile.inputs) in {InputKind.TEXTS, InputKind.VECTORS}:
        return pile.inputs
    return as_texts(f"{path.name} {path.stat().st_size}" for path in _image_files(pile))


def _image_files(rows: Dataset) -> list[Path]:
    paths = list(map(Path, rows.row_names))
    if not all(is_image(path) and path.is_file() for path in paths):
        raise InputError(
            f"A table can't name the inputs of {rows.name}. Give one table, a folder of images, "
            "or the features that `metalearn embed` writes."
        )
    return paths


def _earlier_copies(values: np.ndarray) -> np.ndarray:
    """How many times each value has come before."""
    order, counts = np.argsort(values, stable=True), np.empty(len(values), np.uint64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
