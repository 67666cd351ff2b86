"""From what readers found to one data set in which every example has a label."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metalearn.data.dataset import Coded, Dataset, Split
from metalearn.data.memory import concatenated
from metalearn.data.readers.doubts import suspect_names
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError, NoClassesError
from metalearn.text import counted

_WITHHELD = "-1"
"""Public sets give this label to all of a test part whose true labels they keep back."""
_GAPS: dict[str, Any] = {
    **dict.fromkeys(("known", "targets", "order"), np.nan),
    **dict.fromkeys(("parts", "groups", "shared_ids"), ""),
    "other_cells": np.uint64(0),
    "is_sampled": False,
    **dict.fromkeys(("row_numbers", "origins", "wordings"), None),
}
"""What a column holds in the rows of a file that lacks it."""


def joined(pieces: Sequence[Dataset], name: str) -> Dataset:
    """The rows of several files or folders, one after the other."""
    first = pieces[0]
    if len(pieces) == 1:
        return replace(first, name=name)
    for piece in pieces:
        check_same_backbone(piece.backbone, piece.name, first.backbone, first.name)
        if len({(x.inputs.shape[1:], x.inputs.dtype) for x in (first, piece)}) > 1:
            raise InputError(
                f"{first.name} and {piece.name} in {name} hold different kinds of input. "
                "Give them the same columns, or give only one of them."
            )

    def stacked(columns: list[np.ndarray | None], gap: Any = None) -> Any:
        """With no `gap`, every piece must have the column."""
        lacks = [column is None for column in columns]
        if all(lacks) or (any(lacks) and gap is None):
            return None
        pairs = zip(columns, pieces, strict=True)
        return np.concatenate([np.full(len(y.inputs), gap) if x is None else x for x, y in pairs])

    merged = {x: stacked([getattr(piece, x) for piece in pieces], gap) for x, gap in _GAPS.items()}
    if len({piece.other_headers for piece in pieces}) > 1:  # They would hide every copy.
        merged |= {"other_cells": None, "other_headers": ()}
    for field in ("left_out", "notes"):
        merged[field] = tuple(dict.fromkeys(x for piece in pieces for x in getattr(piece, field)))
    labels = stacked([Coded(x.labels, x.class_names).texts() for x in pieces])
    merged["labels"], merged["class_names"] = Coded.of(labels.tolist())
    tasks = [None if x.tasks is None else Coded(x.tasks, x.task_names).texts() for x in pieces]
    if (task_names := stacked(tasks, "")) is not None:
        merged["tasks"], merged["task_names"] = Coded.of(task_names.tolist())
    files = (x.files or (f"{x.name}[{row}]" for row in range(len(x.inputs))) for x in pieces)
    sources = [[x.name] * len(x.inputs) if x.sources is None else x.sources for x in pieces]
    merged |= {"files": tuple(itertools.chain(*files)), "sources": np.concatenate(sources)}
    merged["period"] = " and ".join(dict.fromkeys(x.period for x in pieces if x.period))
    inputs = concatenated([x.inputs for x in pieces])
    return replace(first, name=name, inputs=inputs, cells={}, **merged)


def check_same_backbone(found: str, source: str, wanted: str, other: str) -> None:
    """Refuses vectors from two backbones. One that has only moved has the same size and digest."""
    if found and wanted and found.rpartition(" at ")[2] != wanted.rpartition(" at ")[2]:
        raise InputError(
            f"The vectors of {source} are from {found}, and those of {other} from {wanted}. "
            "Embed both with the same backbone."
        )


def without(rows: Dataset, dropped: np.ndarray, what: str) -> Dataset:
    """The other rows, with only the classes and tasks that they have, and a word on these."""
    if not dropped.any():
        return rows
    rows = replace(rows.take(~dropped), left_out=(*rows.left_out, what))
    labels = (labels := Coded(rows.labels, rows.class_names)).renamed(labels.used())
    if rows.tasks is not None:
        tasks = (tasks := Coded(rows.tasks, rows.task_names)).renamed(tasks.used())
        rows = replace(rows, tasks=tasks.codes, task_names=tasks.names)
    return replace(rows, labels=labels.codes, class_names=labels.names)


def labelled(rows: Dataset, reading: Reading) -> Dataset:
    """The rows less any part that has no labels, with their other parts settled."""
    if lacks_label(rows).all():
        raise NoClassesError(rows.lacking)
    _check_gaps(rows := _without_unlabelled_parts(rows))
    if rows.is_sampled is None:  # The parts of a file from `suggest` are no split of its classes.
        rows = _settle_parts(rows, reading.parts)
    rows = replace(rows, notes=(*rows.notes, *suspect_names(rows)))
    if rows.targets is None:
        return rows
    labels, names = Coded.constant(reading.target_column, len(rows.inputs))
    return replace(rows, labels=labels, class_names=names)


def without_small(dataset: Dataset, reading: Reading) -> Dataset:
    """The data set less the classes, and then the natural tasks, that have too few examples."""
    dataset = _without_small(dataset, "class", reading.min_class_size)
    if dataset.tasks is None:
        return dataset
    return _without_small(dataset, "task", max(reading.min_task_size, 1))


def _without_small(dataset: Dataset, noun: str, least: int) -> Dataset:
    codes, names = dataset.labels, dataset.class_names
    if noun == "task" and dataset.tasks is not None:
        codes, names = dataset.tasks, dataset.task_names
    if (sizes := np.bincount(codes, minlength=len(names))).max() < least:
        raise InputError(
            f"The largest {noun} of {dataset.name} has {counted(sizes.max(), 'example')}. "
            f"Lower --min-{noun}-size."
        )
    if not (small := set(itertools.compress(names, sizes < least))):
        return dataset
    split = dataset.split
    if split and (noun == "task" or not dataset.task_names):  # It is of any tasks, or of classes.
        split = split.without(small)
    what = f"{counted(len(small), noun)} of fewer than {counted(least, 'example')}"
    select = dataset.select_tasks if noun == "task" else dataset.select
    kept = select([name for name in names if name not in small])
    return replace(kept, split=split, left_out=(*dataset.left_out, what))


def lacks_label(rows: Dataset) -> np.ndarray:
    """Whether each row has no label or, for a regression, no target."""
    return rows.labels < 0 if rows.targets is None else np.isnan(rows.targets)


def _parts_of(rows: Dataset) -> list[str]:
    return [] if rows.parts is None else sorted({*rows.parts.tolist()} - {""})


def _without_unlabelled_parts(rows: Dataset) -> Dataset:
    for part in _parts_of(rows):
        inside = np.asarray(rows.parts == part)
        is_withheld = Coded(rows.labels, rows.class_names).used(inside) == [_WITHHELD]
        if (is_withheld or lacks_label(rows)[inside].all()) and not inside.all():
            count = counted(inside.sum(), "example")
            rows = without(rows, inside, f"the {part} part, whose {count} have no labels")
    return rows


def _check_gaps(rows: Dataset) -> None:
    gaps = {"label" if rows.targets is None else "target": lacks_label(rows)}
    if rows.tasks is not None:
        gaps["task"] = rows.tasks < 0
    names = {"group": rows.groups, "part": rows.parts}
    gaps |= {noun: column == "" for noun, column in names.items() if column is not None}
    if rows.order is not None:
        gaps["time"] = np.isnan(rows.order)
    for noun, is_gap in gaps.items():
        if is_gap.any():
            row = int(is_gap.argmax())
            first = rows.files[row] if rows.files else f"row {row + 1:,} below the header"
            raise InputError(
                f"{rows.name} has {counted(is_gap.sum(), 'row')} with no {noun}, such as {first}. "
                "Fill them in, or remove them."
            )


def _settle_parts(rows: Dataset, choice: str) -> Dataset:
    """Parts that share no natural task or, with none, no class are a `split`. Others are joined."""
    noun, fields = "classes", ("labels", "class_names")
    if rows.tasks is not None:
        noun, fields = "tasks", ("tasks", "task_names")
    units = Coded(*(getattr(rows, field) for field in fields))
    if rows.parts is None or not units.names or len(parts := _parts_of(rows)) < 2:
        return rows
    held = {part: set(units.used(rows.parts == part)) for part in parts}
    are_apart = not any(a & b for a, b in itertools.combinations(held.values(), 2))
    if choice == "separate" and not are_apart:
        units = Coded.of(map("/".join, zip(rows.parts, units.texts(), strict=True)))
        renamed: dict[str, Any] = dict(zip(fields, units, strict=True))
        return _settle_parts(replace(rows, **renamed), choice)
    if choice != "joined" and are_apart:
        return replace(rows, split=Split(*(tuple(sorted(held.get(x, ()))) for x in Split._fields)))
    called = _and([part for part in Split._fields if part in held])
    if choice == "auto" and (doubt := _doubt(list(held.values()), noun)):
        raise InputError(
            f"The parts {called} of {rows.name} {doubt}. If they hold different {noun}, give "
            f"--parts separate. If a name means the same in each, give --parts joined."
        )
    reason = f", as they have the same {noun}" if choice == "auto" else ""
    return replace(rows, notes=(*rows.notes, f"Joined the parts {called}{reason}."))


def _doubt(held: list[set[str]], noun: str) -> str:
    largest = max(held, key=len)
    if not all(names <= largest for names in held):
        return f"share some of their {noun}, but not all"
    are_numbered = any(all(_counts_from(start, names) for names in held) for start in (0, 1))
    if are_numbered and any(names != largest for names in held):
        sizes = _and([str(size) for size in sorted(set(map(len, held)), reverse=True)])
        return f"each number their {noun} from the start, and have {sizes} of them"
    return ""


def _counts_from(start: int, names: set[str]) -> bool:
    are_numbers = len(names) > 1 and all(name.isdecimal() for name in names)
    return are_numbers and sorted(map(int, names)) == list(range(start, start + len(names)))


def _and(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"
