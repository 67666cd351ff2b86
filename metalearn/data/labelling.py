"""From the rows that a reader found to a data set in which every example has a label."""

from dataclasses import replace

import numpy as np

from metalearn.data.dataset import Dataset
from metalearn.data.names import Coded
from metalearn.data.parts import own_split, settle_parts
from metalearn.data.reading import Reading
from metalearn.data.rows import Rows
from metalearn.data.words import counted
from metalearn.errors import InputError, NoClassesError

_WITHHELD = "-1"
"""Public sets give this label to all of a test part whose true labels they keep back."""


def labelled(rows: Rows, reading: Reading) -> Dataset:
    """The rows less any part that has no labels, with their other parts settled."""
    if rows.labels is None and rows.targets is None:
        raise NoClassesError(rows.lacking)
    rows = _without_unlabelled_parts(rows)
    _check_gaps(rows)
    rows = settle_parts(rows, reading.parts)
    labels = rows.labels or Coded.constant(reading.target_column, len(rows.inputs))
    return Dataset(
        rows.name,
        rows.inputs,
        *labels,
        files=rows.files,
        targets=rows.targets,
        tasks=rows.tasks and rows.tasks.codes,
        task_names=rows.tasks.names if rows.tasks else (),
        split=own_split(rows),
        features=rows.features,
        left_out=rows.left_out,
        notes=rows.notes,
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
    gaps |= {noun: x.codes < 0 for noun, x in (("task", rows.tasks), ("part", rows.parts)) if x}
    for noun, is_gap in gaps.items():
        if is_gap.any():
            row = int(is_gap.argmax())
            first = rows.files[row] if rows.files else f"row {row + 1:,} below the header"
            raise InputError(
                f"{rows.name} has {counted(is_gap.sum(), 'row')} with no {noun}, such as {first}. "
                "Fill them in, or remove them."
            )
