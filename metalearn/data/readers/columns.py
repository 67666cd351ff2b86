"""Decides what each column of a table is for."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from metalearn.data.dataset import are_numbered, numbers_the_rows
from metalearn.data.readers.doubts import is_shared_id
from metalearn.data.readers.listing import is_beside, names_an_image
from metalearn.data.readers.options import LABEL_HEADERS, Reading, header_named, part_named, plain
from metalearn.data.readers.table_formats import Table
from metalearn.errors import InputError
from metalearn.text import listed

_NAMES = ("file_name", "filename", "file", "path", "image_path", "image", "image_id", "id")
_PARTS = ("split", "part", "set", "subset")
_TEXTS = (
    *("text", "texts", "sentence", "utterance", "message", "query", "question", "review"),
    *("tweet", "body", "content", "ticket"),
)
_WRITERS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_MAYBE_AN_INDEX = re.compile(r"column0+|level_\d+|index")
_NAMES_FILES = re.compile(r"file|path|image|img")
_REMARKS = re.compile(r"(note|remark|comment|description|name|address)s?")
_LABEL_AGAIN = re.compile(r"(label|class|category|target)_?(name|text|str)s?")
_MOST_STRAY_NUMBERS = 2
_LEFT_OUT = {
    "date": "the dates",
    "id": "the ids",
    "text": "the texts",
    "empty": "the empty columns",
}

Kind = Literal["features", "vector", "text", "content", "file"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Headers, by their use.

    Attributes:
        kind: What `inputs` are: numbers and categories, or one column of vectors, of texts, of
            image files' content, or of their names.
        types: What each column was taken for.
        outcome: The labels or the targets.
        name: What each row is called.
        unused: The plain columns that are no input, and that the user hasn't named.
    """

    kind: Kind
    inputs: list[str]
    types: dict[str, str]
    outcome: str | None
    task: str | None
    group: str | None
    order: str | None
    part: str | None
    name: str | None
    unused: list[str]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def known_headers(reading: Reading) -> set[str]:
    """Those that tell a table's header from its other lines, made `plain`."""
    named = (getattr(reading, f"{x}_column") for x in ("label", "target", "task", "group", "text"))
    return {*map(plain, [*LABEL_HEADERS, *_NAMES, *_TEXTS, *named, *reading.features])} - {""}


def find_columns(table: Table, reading: Reading) -> Columns:
    """The columns that the user named, and else those with the usual headers."""
    path, headers, columns = table.path, table.headers, table.columns
    ignored, given = reading.ignored(headers, path), reading.types(headers, path)
    types = {x: columns[x].type for x in headers} | {x: y.split("-")[0] for x, y in given.items()}
    types = {x: "number" if kind == "decimal" else kind for x, kind in types.items()}
    field = "target_column" if reading.target_column else "label_column"
    outcome, task = (reading.column(x, headers, path) for x in (field, "task_column"))
    group, order = (reading.column(x, headers, path) for x in ("group_column", "order_column"))
    if outcome and outcome in (task, group):
        use = "tasks" if outcome == task else "groups"
        raise InputError(f"The column {outcome!r} can't be both the {use} and what is predicted.")
    text = reading.column("text_column", headers, path)
    if text and text in (outcome, task, group):
        raise InputError(f"The column {text!r} can't be both the texts and anything else.")
    # A time in numbers is a feature too, as it would be if the rows were in no order.
    taken = {*ignored, outcome, task, group, text}
    free = [x for x in headers if x not in taken and (x != order or types[x] == "number")]
    guessed = [x for x in free if x not in given]
    labels = [x for x in guessed if plain(table.copies.get(x, x)) in LABEL_HEADERS]
    outcome = outcome or (labels[0] if len(labels) == 1 else None)
    if outcome and not _is_plain(table, outcome):
        raise InputError(f"{path} needs one label or number in each cell under {outcome!r}.")
    part = next((x for x in guessed if plain(x) in _PARTS and _holds_parts(table, x)), None)
    names = [x for usual in _NAMES for x in guessed if plain(x) == usual and _is_plain(table, x)]
    numbering = [x for x in guessed if _is_index(table, x, reading)]
    for header in (x for x in guessed if types[x] == "category" and x not in labels):
        is_id = is_shared_id(header, columns[header].sample) or _LABEL_AGAIN.fullmatch(
            plain(header)
        )
        types[header] = "id" if is_id else "category"
    taken |= {*labels, part, *names, *numbering}
    free = [x for x in free if x not in taken]

    name = _name_column(table, types, names, free)
    kind, inputs = _inputs(table, reading, {x: types[x] for x in free}, {*given}, name)
    used = {*inputs, outcome, task, group, order, part, name}
    unused, left_out = [x for x in headers if x not in used], defaultdict(list)
    for header in unused:
        words = _LEFT_OUT.get(types[header] * (header not in ignored), "the columns")
        left_out["the rows' numbers" if header in numbering else words].append(header)
    spare = [*unused, name] if reading.needs_labels else []
    return Columns(
        kind=kind,
        inputs=inputs,
        types=types | given,
        outcome=outcome,
        task=task,
        group=group,
        order=order if reading.needs_labels else None,
        part=part,
        name=name,
        unused=[x for x in spare if x and x not in ignored and _is_plain(table, x)],
        left_out=tuple(f"{words} {listed(found)}" for words, found in left_out.items()),
        notes=_notes(table, reading, kind, inputs, name, {x: types[x] for x in free}),
    )


def _notes(
    table: Table,
    reading: Reading,
    kind: Kind,
    inputs: list[str],
    name: str | None,
    free: dict[str, str],
) -> tuple[str, ...]:
    """How to have the inputs be something else that the table holds."""
    if reading.features or reading.needs_texts:
        return ()
    if kind != "features":
        other = {
            "file": f"To read its numbers and not its images, give --ignore-columns {name}.",
            "text": f"Its inputs are the texts under {inputs[0]!r}, and not its numbers.",
        }
        return (other[kind],) if kind in other and "number" in free.values() else ()
    if name and any(map(names_an_image, table.columns[name].sample[:1])):
        return ("The images that it names aren't beside it, so its numbers are the inputs.",)
    texts = _text_columns(table, free, is_sure=False)[: reading.needs_labels]
    return tuple(f"To read its texts and not its numbers, give --text-column {x}." for x in texts)


def _is_index(table: Table, header: str, reading: Reading) -> bool:
    """Whether a program wrote it to number the rows. A feature may have such a header too."""
    if header in reading.features or not table.has_header:
        return False
    if not _MAYBE_AN_INDEX.fullmatch(header):
        return bool(_WRITERS_INDEX.fullmatch(header))
    sample = table.columns[header].sample
    is_index = all(map(str.isdecimal, sample)) and 2 * len({*sample}) >= len(sample)
    return is_index or reading.column_types == "legacy"


def _name_column(
    table: Table, types: dict[str, str], usual: list[str], free: list[str]
) -> str | None:
    """One that names images beside the table, whatever its header; or else the first usual one."""
    words = [x for x in free if _is_plain(table, x) and types[x] not in {"number", "vector"}]
    if stated := [x for x in words if types[x] == "image"]:
        return stated[0]
    named = [x for x in words if any(map(names_an_image, table.columns[x].sample[:1]))]
    likely = [x for x in words if x in named or _NAMES_FILES.search(plain(x))]
    beside = (x for x in usual + likely if _names_images(table, x))
    return next(beside, next(iter(usual + named), None))


def _names_images(table: Table, header: str) -> bool:
    return any(is_beside(table.path, name) for name in table.columns[header].sample[:1])


def _inputs(
    table: Table, reading: Reading, free: dict[str, str], given: set[str], name: str | None
) -> tuple[Kind, list[str]]:
    """`free` has the types of the columns with no other use. The user has `given` some of those."""
    if named := reading.column("text_column", table.headers, table.path):
        if not _is_plain(table, named):
            raise InputError(f"{table.path} needs one text in each cell under {named!r}.")
        return "text", [named]
    stated = [x for x in free if x in given and free[x] == "text"]
    if reading.needs_texts or stated:
        return "text", _one_text(table, stated or _text_columns(table, free, is_sure=True))
    whole = [x for x in free if free[x] == "vector" or table.columns[x].type == "image"]
    if reading.features:
        found = feature_columns(table, reading.features, may_lack=bool(whole))
        if found:
            return "features", list(dict.fromkeys(header for header, _ in found))
    elif reading.column_types == "legacy":
        whole = [x for x in whole if not _is_plain(table, x)]
    if len(whole) > 1:
        raise InputError(
            f"{table.path} has several columns of inputs: {listed(whole)}. "
            "Leave out all but one with --ignore-columns."
        )
    if whole:
        return "vector" if free[whole[0]] == "vector" else "content", whole
    if name and (_names_images(table, name) or free.get(name) == "image"):
        return "file", [name]
    numbers = [x for x in free if free[x] == "number"]
    if reading.column_types == "legacy" and numbers:
        return "features", numbers
    if found_kind := _other_than_numbers(table, free, numbers, name):
        return found_kind
    # Beside an embedding, categories are only about it.
    categories = [
        x for x in free if free[x] == "category" and (x in given or not are_numbered(numbers))
    ]
    categories = [
        x
        for x in categories
        if x != name and (x in given or len({*table.columns[x].texts()} - {""}) > 1)
    ]
    if chosen := {*numbers, *categories}:
        return "features", [x for x in free if x in chosen]
    if name:
        return "file", [name]
    raise InputError(
        f"{table.path} has no column of numbers, categories, vectors, texts or images. It has "
        f"{listed(table.headers)}. Name any texts with --text-column, or give --column-types."
    )


def _other_than_numbers(
    table: Table, free: dict[str, str], numbers: list[str], name: str | None
) -> tuple[Kind, list[str]] | None:
    """A few numbers, or only whole ones, may be just the lengths or the ratings of the inputs."""
    texts = _text_columns(table, free, is_sure=False)
    has_files = name and any(map(names_an_image, table.columns[name].sample[:1]))
    if not (texts or has_files) or are_numbered(numbers):
        return None
    measured = [
        x for x in numbers if not numbers_the_rows(np.nan_to_num(table.columns[x].numbers()))
    ]
    are_few, are_whole = (
        len(measured) <= _MOST_STRAY_NUMBERS,
        all(table.columns[x].is_whole for x in measured),
    )
    if name and has_files:
        return ("file", [name]) if are_few and are_whole else None
    if not measured or (are_few and plain(texts[0]) in _TEXTS):
        return "text", _one_text(table, texts)
    if (are_few or are_whole) and not all(_REMARKS.fullmatch(plain(x)) for x in texts):
        raise InputError(
            f"{table.path} has texts under {texts[0]!r}, and numbers under {listed(measured, 3)}. "
            f"For the texts, give --text-column {texts[0]}. For the numbers, give --ignore-columns "
            f"{texts[0]}."
        )
    return None


def _text_columns(table: Table, free: dict[str, str], *, is_sure: bool) -> list[str]:
    """Those with a usual header, or else sentences; or else, if one `is_sure` to be, any words."""
    plains = [x for x in free if _is_plain(table, x)]
    words = [x for x in plains if free[x] not in {"number", "date", "empty"}]
    usual = [x for x in (plains if is_sure else words) if plain(x) in _TEXTS]
    return usual or [x for x in words if free[x] == "text"] or words * is_sure


def _one_text(table: Table, candidates: list[str]) -> list[str]:
    if len(candidates) != 1:
        count = "several columns" if candidates else "no column"
        raise InputError(
            f"{table.path} has {count} of texts, among {listed(candidates or table.headers)}. "
            "Name the one to read with --text-column."
        )
    return candidates


def feature_columns(
    table: Table, features: tuple[str, ...], *, may_lack: bool = False
) -> list[tuple[str, str | None]]:
    """Each feature's header and, if it is one category such as `colour=red`, that category."""
    if not table.has_header and len(table.columns) == len(features):
        return [(header, None) for header in table.headers]
    own = {*features}
    similar = {plain(x): x for x in reversed(table.headers) if x not in own}

    def header_of(name: str) -> str | None:
        return name if name in table.columns else similar.get(plain(name))

    def place(feature: str) -> tuple[str, str | None] | None:
        # Earlier releases called the second of `T` and `t` by the name `t_1`.
        twin = feature.removesuffix("_1")
        if header := header_of(feature):
            return header, None
        if twin in table.columns and header_named(twin, list(features)) not in {None, twin}:
            return twin, None
        cuts = (x.start() for x in re.finditer("=", feature))
        return next(((x, feature[n + 1 :]) for n in cuts if (x := header_of(feature[:n]))), None)

    found = {feature: place(feature) for feature in features}
    if (lacking := [x.partition("=")[0] for x in features if not found[x]]) and not may_lack:
        has = f"It has {listed(table.headers)}." if table.has_header else "Add a header."
        raise InputError(
            f"{table.path} lacks the columns {listed(dict.fromkeys(lacking))}, which the other "
            f"examples have. {has}"
        )
    return [] if lacking else [x for x in found.values() if x]


def _holds_parts(table: Table, header: str) -> bool:
    return all(map(part_named, texts := table.columns[header].sample)) and bool(texts)


def _is_plain(table: Table, header: str) -> bool:
    column = table.columns[header]
    return column.type not in {"nested", "image"} and not hasattr(column.cells.type, "value_type")
