"""The table of examples that every reader fills in, and the line that says what was read."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from metalearn.data.dataset import Coded, Dataset, InputKind
from metalearn.data.spilling import concatenated, kept_rows
from metalearn.errors import InputError
from metalearn.text import counted, listed

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """What a reader found. Its columns may be missing, or have gaps.

    Attributes:
        name: What reports call it.
        inputs: Numbers; texts; or images that aren't decoded yet, each a path or a file's content.
        files: Each row's name, if they have names.
        features: The header of each of the inputs' columns, if they are a table's.
        schema, known, row_numbers: As in a `Dataset`.
        targets: For regression, in place of `labels`. A gap is NaN.
        order: Numbers that put the rows in time order.
        backbone: The model that made the vectors, if their file says so.
        doubts: Sentences on any sign that the rows aren't independent.
        lacking: What to say if labels are needed, and there are none.
        left_out: What wasn't read, in words.
        notes: Sentences on what was decided.
    """

    name: str
    inputs: np.ndarray
    files: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    schema: Mapping[str, str] = dataclasses.field(default_factory=dict)
    known: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    labels: Coded | None = None
    targets: np.ndarray | None = None
    tasks: Coded | None = None
    parts: Coded | None = None
    groups: Coded | None = None
    order: np.ndarray | None = None
    backbone: str = ""
    doubts: tuple[str, ...] = ()
    lacking: str = ""
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def row_names(self) -> list[str]:
        """The rows' own names, or else their texts, or else their numbers from 0."""
        are_texts = InputKind.of(self.inputs) is InputKind.TEXTS
        return list(self.files or map(str, self.inputs if are_texts else range(len(self.inputs))))

    def without(self, dropped: np.ndarray, what: str) -> Self:
        """The other rows, and a word on these."""
        if not dropped.any():
            return self
        kept = ~dropped
        columns = {name: getattr(self, name) for name in ("labels", "tasks", "parts", "groups")}
        arrays = {x: getattr(self, x) for x in ("targets", "order", "known", "row_numbers")}
        return replace(
            self,
            inputs=kept_rows(self.inputs, kept),
            files=tuple(itertools.compress(self.files, kept)),
            left_out=(*self.left_out, what),
            **{name: array[kept] for name, array in arrays.items() if array is not None},
            **{name: column and column.take(kept) for name, column in columns.items()},
        )

    def in_part(self, part: str | None) -> Self:
        """The same rows, as that part. None leaves them as they are."""
        return replace(self, parts=Coded.constant(part, len(self.inputs))) if part else self


def joined(pieces: Sequence[Rows], name: str) -> Rows:
    """The rows of several files or folders, one after the other."""
    first = pieces[0]
    if len(pieces) == 1:
        return replace(first, name=name)
    for piece in pieces:
        check_same_backbone(piece.backbone, piece.name, first.backbone, first.name)
        if (piece.inputs.shape[1:], piece.inputs.dtype) != (
            first.inputs.shape[1:],
            first.inputs.dtype,
        ):
            raise InputError(
                f"{first.name} and {piece.name} in {name} hold different kinds of input. "
                "Give them the same columns, or give only one of them."
            )

    def coded(field: str) -> Coded | None:
        if not any(columns := [getattr(piece, field) for piece in pieces]):
            return None
        names = sorted({name for column in columns if column for name in column.names})
        filled = (
            x or Coded.constant(None, len(piece.inputs))
            for x, piece in zip(columns, pieces, strict=True)
        )
        return Coded(np.concatenate([x.renamed(names).codes for x in filled]), tuple(names))

    def distinct(field: str) -> Any:
        return tuple(dict.fromkeys(text for piece in pieces for text in getattr(piece, field)))

    def numbers(field: str) -> np.ndarray | None:
        if all(getattr(piece, field) is None for piece in pieces):
            return None
        columns = ((getattr(piece, field), np.full(len(piece.inputs), np.nan)) for piece in pieces)
        return np.concatenate([gaps if column is None else column for column, gaps in columns])

    files = (x.files or (f"{x.name}[{row}]" for row in range(len(x.inputs))) for x in pieces)
    return Rows(
        name=name,
        inputs=concatenated([piece.inputs for piece in pieces]),
        files=tuple(itertools.chain(*files)),
        features=first.features,
        schema=first.schema,
        known=numbers("known"),
        labels=coded("labels"),
        targets=numbers("targets"),
        tasks=coded("tasks"),
        parts=coded("parts"),
        groups=coded("groups"),
        order=numbers("order"),
        backbone=first.backbone,
        doubts=distinct("doubts"),
        lacking=first.lacking,
        left_out=distinct("left_out"),
        notes=distinct("notes"),
    )


def check_same_backbone(found: str, source: str, wanted: str, other: str) -> None:
    """Refuses vectors from two backbones. One that has only moved has the same size and digest."""
    if found and wanted and found.rpartition(" at ")[2] != wanted.rpartition(" at ")[2]:
        raise InputError(
            f"The vectors of {source} are from {found}, and those of {other} from {wanted}. "
            "Embed both with the same backbone."
        )


def announce(data: Dataset | Rows) -> None:
    """Logs the line. It is a warning if anything was left out or decided for the user."""
    headers = data.features or [x for x, use in data.schema.items() if use != "label"]
    features = f" ({listed(headers, 4)})" if headers else ""
    facts = [_inputs(data.inputs) + features, *(_groups(data) if isinstance(data, Dataset) else ())]
    sentences = [f"Read {data.name}: {', '.join(facts)}.", *data.notes, *data.doubts]
    if data.left_out:
        sentences.append(f"Left out: {'; '.join(data.left_out)}.")
    logger.log(logging.WARNING if sentences[1:] else logging.INFO, "%s", " ".join(sentences))


def _inputs(inputs: np.ndarray) -> str:
    if (kind := InputKind.of(inputs)) is InputKind.VECTORS:
        return f"{counted(len(inputs), 'vector')} of {counted(inputs.shape[1], 'feature')}"
    if kind is InputKind.TEXTS:
        empty = sum(not text.strip() for text in inputs)
        return counted(len(inputs), "text") + f" ({empty:,} empty)" * bool(empty)
    shape = f" of {'×'.join(map(str, inputs.shape[1:]))}" if kind is InputKind.IMAGES else ""
    return counted(len(inputs), "image") + shape


def _groups(dataset: Dataset) -> list[str]:
    if dataset.targets is None:
        facts = [f"in {_sizes(dataset.labels, 'class')} ({listed(dataset.class_names, 3)})"]
        facts += [f"labelled by {x!r}" for x, use in dataset.schema.items() if use == "label"]
    else:
        low, high = dataset.targets.min(), dataset.targets.max()
        facts = [f"with {dataset.class_names[0]!r} from {low:g} to {high:g}"]
    if dataset.tasks is not None:
        facts.append(f"in {_sizes(dataset.tasks, 'task')}")
    if dataset.groups is not None:
        facts.append(f"in {_sizes(np.unique(dataset.groups, return_inverse=True)[1], 'group')}")
    if dataset.split:
        facts.append(f"with its own split of {'/'.join(str(len(x)) for x in dataset.split)}")
    return facts


def _sizes(codes: np.ndarray, noun: str) -> str:
    sizes = np.bincount(codes)
    extremes = dict.fromkeys(f"{size:,}" for size in (sizes.min(), sizes.max()))
    return f"{counted(len(sizes), noun)} of {' to '.join(extremes)}"
