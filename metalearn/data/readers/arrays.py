"""Checks arrays of inputs, labels and targets."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metalearn.data.dataset import Coded, Dataset, as_texts, class_names_from, times
from metalearn.data.memory import blocks_of, check_memory, concatenated, spills
from metalearn.data.readers.doubts import with_frame_ids
from metalearn.data.readers.names import is_data_frame
from metalearn.errors import InputError


def dataset_from_arrays(
    inputs: ArrayLike,
    labels: ArrayLike | None = None,
    class_names: ArrayLike | None = None,
    *,
    name: str = "arrays",
    targets: ArrayLike | None = None,
    tasks: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    order: ArrayLike | None = None,
) -> Dataset:
    """A checked data set, from arrays in memory.

    Args:
        inputs: `[examples, features]` vectors, or `[examples, height, width]` images with or
            without a last axis of channels. Images hold floats, or integers from 0 to 255. A list
            of strings is texts, and a data frame is read as a table is.
        labels: A name, any integer or a one-hot row for each example.
        class_names: The name of each integer label, from 0.
        name: What reports and errors call it.
        targets: In place of `labels`, for regression: a number for each example.
        tasks: A name or any integer for each example, if they come in natural tasks such as users
            or sites.
        groups: A name or any integer for each example, if some belong together, as the rows of one
            patient do.
        order: A number or a date for each example, if they are in time order.
    """
    if is_data_frame(inputs):
        from metalearn.data.readers.tables import frame_inputs  # It loads Arrow.

        found = frame_inputs(inputs)
        checked = checked_inputs(found.inputs, name, has_gaps=True)
        found = replace(found, name=name, inputs=checked, files=(), left_out=(), notes=())
    else:
        found = Dataset.unlabelled(name, checked_inputs(inputs, name))
    count = len(found.inputs)
    if (labels is None) == (targets is None):
        raise InputError(f"Give {name} either labels or, for regression, targets.")
    if targets is None:
        given_names = None if class_names is None else np.asarray(class_names)
        codes, names = coded_labels(np.asarray(labels), given_names, count, name)
    else:
        codes, names = Coded.constant("target", count)
        found = replace(found, targets=real_targets(np.asarray(targets), count, name))
    if tasks is not None:
        coded = coded_labels(np.asarray(tasks), None, count, f"the tasks of {name}")
        found = replace(found, tasks=coded.codes, task_names=coded.names)
    found = _with_design(replace(found, labels=codes, class_names=names), groups, order)
    return with_frame_ids(found, inputs) if is_data_frame(inputs) else found


def checked_dataset(dataset: Dataset) -> Dataset:
    """A data set that may have been put together by hand, with its arrays checked."""
    inputs = checked_inputs(dataset.inputs, dataset.name, has_gaps=bool(dataset.features))
    labels = np.asarray(dataset.labels)
    names = class_names_from(dataset.class_names, dataset.name)
    for noun, codes, known in (
        ("label", labels, names),
        ("task", dataset.tasks, dataset.task_names),
    ):
        if codes is not None and (
            np.shape(codes) != (len(inputs),) or not np.isin(codes, range(len(known))).all()
        ):
            raise InputError(
                f"Each input of {dataset.name} needs a {noun} that is a position in its names. "
                "Make it with metalearn.data.dataset_from_arrays."
            )
    if dataset.targets is not None:
        targets = real_targets(np.asarray(dataset.targets), len(inputs), dataset.name)
        dataset = replace(dataset, targets=targets)
    dataset = replace(dataset, inputs=inputs, labels=labels.astype(np.int32), class_names=names)
    return _with_design(dataset, dataset.groups, dataset.order)


def _with_design(dataset: Dataset, groups: ArrayLike | None, order: ArrayLike | None) -> Dataset:
    """The data set, with any groups and any order checked."""
    count, name = len(dataset.inputs), dataset.name
    if groups is not None:
        coded = coded_labels(np.asarray(groups), None, count, f"the groups of {name}")
        dataset = replace(dataset, groups=coded.texts())
    if order is not None:
        dataset = replace(dataset, order=times(np.asarray(order), count, name))
    return dataset


def checked_inputs(values: ArrayLike, name: str, *, has_gaps: bool = False) -> np.ndarray:
    """Finite float32 vectors, images of uint8 or float32 with an axis of channels, or texts."""
    if holds_texts(values):
        return _checked_texts(values, name)
    inputs = np.asarray(values)
    if inputs.ndim not in {2, 3, 4} or inputs.size == 0 or inputs.dtype.kind not in "biuf":
        raise InputError(
            f"The input array of {name} has shape {inputs.shape} and holds {inputs.dtype}. Give "
            "numbers, as [examples, features], [examples, height, width] or "
            "[examples, height, width, channels]; or a list of texts."
        )
    inputs = inputs[..., None] if inputs.ndim == 3 else inputs
    if inputs.ndim == 4 and inputs.dtype.kind in "iu":
        if inputs.min() < 0 or inputs.max() > 255:
            raise InputError(
                f"The images of {name} must hold floats, or integers from 0 to 255. Convert them."
            )
        return concatenated([inputs], np.uint8)
    if inputs.dtype != np.float32 and not spills(4 * inputs.size):
        check_memory(4 * inputs.size, f"The inputs of {name}, as float32,")
    with np.errstate(over="ignore"):
        inputs = concatenated([inputs], np.float32)
    blocks = (inputs[rows] for rows in blocks_of(inputs))
    are_valid = (~np.isinf(block) if has_gaps else np.isfinite(block) for block in blocks)
    if not (finite := np.concatenate([x.reshape(len(x), -1).all(1) for x in are_valid])).all():
        raise InputError(
            f"{'Row' if inputs.ndim == 2 else 'Image'} {finite.argmin()} of {name} holds NaN or "
            "infinity, as float32. Mend or remove it."
        )
    return inputs


def holds_texts(values: Any) -> bool:
    """Whether a list or a column has any text in it. An array of it would pad every one."""
    is_flat = isinstance(values, list | tuple) or len(getattr(values, "shape", ())) == 1
    return is_flat and any(isinstance(value, str) for value in values)


def _checked_texts(values: Any, name: str) -> np.ndarray:
    for row, value in enumerate(values):
        if not isinstance(value, str):
            raise InputError(f"Row {row} of {name} is {value!r:.40}, and not a text. Mend it.")
    return as_texts(values)


def coded_labels(
    labels: np.ndarray, given_names: np.ndarray | None, count: int, name: str
) -> Coded:
    """Names, integers or one-hot rows as positions in a list of names."""
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and not (labels % 1).any():
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "O" and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)
    if _is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.shape not in {(count,), (count, 1)} or labels.dtype.kind not in "biuUS":
        advice = " For regression, give --target-column." if labels.dtype.kind == "f" else ""
        raise InputError(
            f"The labels of {name} must be one integer or name for each of the {count} examples, "
            f"but are {labels.dtype} of shape {labels.shape}.{advice}"
        )
    values, positions = np.unique(labels.ravel(), return_inverse=True)
    if given_names is not None and labels.dtype.kind in "biu":
        if given_names.ndim != 1 or values[0] < 0 or values[-1] >= len(given_names):
            raise InputError(
                f"The labels of {name} run from {values[0]} to {values[-1]}, but 'class_names' has "
                f"shape {given_names.shape}. Labels must be positions in 'class_names', from 0."
            )
        values = given_names[values.astype(int)]
    return Coded(positions.astype(np.int32), class_names_from(values.tolist(), name))


def real_targets(values: np.ndarray, count: int, name: str) -> np.ndarray:
    """[examples] finite numbers, in float64."""
    is_shaped = values.shape in {(count,), (count, 1)} and values.dtype.kind in "biuf"
    if not (is_shaped and np.isfinite(values).all()):
        raise InputError(
            f"The targets of {name} must be one finite number for each of the {count} examples, "
            f"but are {values.dtype} of shape {values.shape}{', with gaps' if is_shaped else ''}."
        )
    return values.ravel().astype(np.float64)


def _is_one_hot(labels: np.ndarray) -> bool:
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biu"
    return bool(is_matrix and labels.min() >= 0 and (labels.sum(1) == 1).all())
