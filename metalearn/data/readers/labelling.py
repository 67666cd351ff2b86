"""From the rows that a reader found to a data set in which every example has a label."""

import itertools
from dataclasses import replace

import numpy as np

from metalearn.data.dataset import Coded, Dataset, Split
from metalearn.data.readers.doubts import suspect_names
from metalearn.data.readers.options import Parts, Reading
from metalearn.data.readers.rows import Rows
from metalearn.errors import InputError, NoClassesError
from metalearn.text import counted

_WITHHELD = "-1"
"""Public sets give this label to all of a test part whose true labels they keep back."""


def labelled(rows: Rows, reading: Reading) -> Dataset:
    """The rows less any part that has no labels, with their other parts settled."""
    if rows.labels is None and rows.targets is None:
        raise NoClassesError(rows.lacking)
    rows = _without_unlabelled_parts(rows)
    _check_gaps(rows)
    rows = _settle_parts(rows, reading.parts)
    labels = rows.labels or Coded.constant(reading.target_column, len(rows.inputs))
    return Dataset(
        rows.name,
        rows.inputs,
        *labels,
        files=rows.files,
        targets=rows.targets,
        tasks=rows.tasks and rows.tasks.codes,
        task_names=rows.tasks.names if rows.tasks else (),
        split=_own_split(rows),
        features=rows.features,
        schema=rows.schema,
        known=rows.known,
        row_numbers=rows.row_numbers,
        groups=rows.groups and np.array(rows.groups.names)[rows.groups.codes],
        order=rows.order,
        backbone=rows.backbone,
        doubts=rows.doubts,
        left_out=rows.left_out,
        notes=(*rows.notes, *suspect_names(rows)),
    )


def without_small(dataset: Dataset, reading: Reading) -> Dataset:
    """The data set less the classes, and then the natural tasks, that have too few examples."""
    kept = _large(dataset, dataset.labels, dataset.class_names, "class", reading.min_class_size)
    if small := set(dataset.class_names) - set(kept):
        split = (
            dataset.split if dataset.task_names else dataset.split and dataset.split.without(small)
        )
        what = f"{counted(len(small), 'class')} of fewer than {reading.min_class_size:,} examples"
        dataset = replace(dataset.select(kept), split=split, left_out=(*dataset.left_out, what))
    if dataset.tasks is None:
        return dataset
    least = max(reading.min_task_size, 1)
    kept = _large(dataset, dataset.tasks, dataset.task_names, "task", least)
    if small := set(dataset.task_names) - set(kept):
        split = dataset.split and dataset.split.without(small)
        what = f"{counted(len(small), 'task')} of fewer than {counted(least, 'example')}"
        dataset = replace(
            dataset.select_tasks(kept), split=split, left_out=(*dataset.left_out, what)
        )
    return dataset


def _large(
    dataset: Dataset, codes: np.ndarray, names: tuple[str, ...], noun: str, least: int
) -> list[str]:
    if (sizes := np.bincount(codes, minlength=len(names))).max() < least:
        raise InputError(
            f"The largest {noun} of {dataset.name} has {counted(sizes.max(), 'example')}. "
            f"Lower --min-{noun}-size."
        )
    return [name for name, size in zip(names, sizes, strict=True) if size >= least]


def _lacks_label(rows: Rows) -> np.ndarray:
    if rows.labels:
        return rows.labels.codes < 0
    assert rows.targets is not None
    return np.isnan(rows.targets)


def _without_unlabelled_parts(rows: Rows) -> Rows:
    if _lacks_label(rows).all():
        raise NoClassesError(rows.lacking)
    for part in rows.parts.names if rows.parts else ():
        assert rows.parts is not None
        inside = rows.parts.codes == rows.parts.names.index(part)
        is_withheld = rows.labels and rows.labels.used(inside) == [_WITHHELD]
        if (is_withheld or _lacks_label(rows)[inside].all()) and not inside.all():
            count = counted(inside.sum(), "example")
            rows = rows.without(inside, f"the {part} part, whose {count} have no labels")
    return rows


def _check_gaps(rows: Rows) -> None:
    gaps = {"label" if rows.labels else "target": _lacks_label(rows)}
    names = {"task": rows.tasks, "group": rows.groups, "part": rows.parts}
    gaps |= {noun: column.codes < 0 for noun, column in names.items() if column}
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


def _settle_parts(rows: Rows, choice: Parts) -> Rows:
    """Rows whose parts share no natural task or, with none, no class; or rows with no parts."""
    field, noun = ("tasks", "tasks") if rows.tasks else ("labels", "classes")
    groups, parts = getattr(rows, field), rows.parts
    if not (groups and parts and len(parts.used()) > 1):
        return replace(rows, parts=None)
    held = {part: set(groups.used(parts.codes == parts.names.index(part))) for part in parts.used()}
    are_apart = not any(a & b for a, b in itertools.combinations(held.values(), 2))
    called = _and([part for part in Split._fields if part in held])
    if choice == "separate" and not are_apart:
        names = (
            f"{parts.names[p]}/{groups.names[g]}"
            for p, g in zip(parts.codes, groups.codes, strict=True)
        )
        return replace(rows, **{field: Coded.of(names)})  # type: ignore[arg-type]
    if choice in {"auto", "separate"} and are_apart:
        return rows
    if choice == "auto" and (doubt := _doubt(list(held.values()), noun)):
        raise InputError(
            f"The parts {called} of {rows.name} {doubt}. If they hold different {noun}, give "
            f"--parts separate. If a name means the same in each, give --parts joined."
        )
    reason = f", as they have the same {noun}" if choice == "auto" else ""
    return replace(rows, parts=None, notes=(*rows.notes, f"Joined the parts {called}{reason}."))


def _own_split(rows: Rows) -> Split | None:
    """The classes or the tasks of each part, once the parts are settled."""
    groups = rows.tasks or rows.labels
    if not (groups and rows.parts):
        return None
    codes = rows.parts.renamed(Split._fields).codes
    return Split(*(tuple(sorted(groups.used(codes == place))) for place in range(3)))


def _doubt(held: list[set[str]], noun: str) -> str:
    largest = max(held, key=len)
    if not all(names <= largest for names in held):
        return f"share some of their {noun}, but not all"
    are_numbered = any(all(_counts_from(start, names) for names in held) for start in (0, 1))
    if are_numbered and any(names != largest for names in held):
        return f"each number their {noun} from the start, and have {_sizes(held)} of them"
    return ""


def _counts_from(start: int, names: set[str]) -> bool:
    are_numbers = len(names) > 1 and all(name.isdecimal() for name in names)
    return are_numbers and sorted(map(int, names)) == list(range(start, start + len(names)))


def _sizes(held: list[set[str]]) -> str:
    return _and([str(size) for size in sorted(set(map(len, held)), reverse=True)])


def _and(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"
