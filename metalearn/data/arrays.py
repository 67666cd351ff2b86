"""Reads inputs and labels from arrays and from `.npz` files. Nothing is unpickled."""

import logging
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike

from metalearn.data.dataset import Dataset, class_names_from
from metalearn.data.memory import check_memory
from metalearn.errors import InputError, NoClassesError

READ_ERRORS = (
    *(ValueError, OSError, EOFError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, TokenError),
)
"""What NumPy raises for a damaged `.npz`."""

_INPUT_KEYS = ("x", "images", "features", "embeddings", "inputs", "data")
_LABEL_KEYS = ("y", "labels", "targets")
_PARTS = ("train", "val", "valid", "test")
_FEWER = "Give fewer or smaller examples."
_ADVICE = "Write it with numpy.savez(path, x=inputs, y=labels), from arrays of numbers or text."

logger = logging.getLogger(__name__)


def dataset_from_arrays(
    inputs: ArrayLike,
    labels: ArrayLike,
    class_names: ArrayLike | None = None,
    *,
    name: str = "arrays",
) -> Dataset:
    """A checked data set.

    Args:
        inputs: [examples, features] vectors, or [examples, height, width] images with or without
            a last axis of channels. Images hold floats, or integers from 0 to 255.
        labels: A name or any integer for each example.
        class_names: The name of each integer label, from 0.
        name: What reports and errors call it.
    """
    inputs = checked_inputs(inputs, name)
    given_names = None if class_names is None else np.asarray(class_names)
    return Dataset(name, inputs, *_classes(np.asarray(labels), given_names, len(inputs), name))


def checked_dataset(dataset: Dataset) -> Dataset:
    """A data set that may have been put together by hand, with its arrays checked."""
    inputs, labels = checked_inputs(dataset.inputs, dataset.name), np.asarray(dataset.labels)
    names = class_names_from(dataset.class_names, dataset.name)
    if labels.shape != (len(inputs),) or not np.isin(labels, range(len(names))).all():
        raise InputError(
            f"Each input of {dataset.name} needs a label that is a position in its class_names. "
            "Make it with metalearn.data.dataset_from_arrays."
        )
    return replace(dataset, inputs=inputs, labels=labels.astype(np.int32), class_names=names)


def read_npz(path: Path) -> Dataset:
    """A file's labelled examples. Parts such as `x_train` and `x_test` are joined."""
    with _opened(path) as archive:
        input_keys, label_keys = _find(archive, _INPUT_KEYS), _find(archive, _LABEL_KEYS)
        if not input_keys or input_keys.keys() != label_keys.keys():
            raise NoClassesError(
                f"{path} must hold arrays 'x' and 'y', 'images' and 'labels', or 'x_train' and "
                f"'y_train', but holds {list(archive)[:8]}. {_ADVICE}"
            )
        inputs, labels = (
            [_read(archive, key) for key in keys.values()] for keys in (input_keys, label_keys)
        )
        class_names = _read(archive, "class_names") if "class_names" in archive else None
        if len(inputs) == 1:
            return dataset_from_arrays(inputs[0], labels[0], class_names, name=path.name)
        for key, part, own_labels in zip(input_keys.values(), inputs, labels, strict=True):
            if part.shape[:1] != own_labels.shape[:1] or part.dtype != inputs[0].dtype:
                raise InputError(
                    f"'{key}' in {path} needs one label for each row, and the other parts' dtype."
                )
        logger.warning("Joined %s. All their examples are used.", " and ".join(input_keys.values()))
        return dataset_from_arrays(
            np.concatenate(inputs), np.concatenate(labels), class_names, name=path.name
        )


def read_npz_inputs(path: Path) -> tuple[list[str], np.ndarray]:
    """The names of a file's rows, and its inputs. It needs no labels."""
    with _opened(path) as archive:
        keys = list(archive if len(archive) == 1 else _find(archive, _INPUT_KEYS).values())
        if not keys:
            raise InputError(f"{path} must hold an array 'x', but holds {list(archive)[:8]}.")
        parts = {key: checked_inputs(_read(archive, key), path.name) for key in keys}
        names = [
            f"{key}[{row}]" if len(parts) > 1 else str(row)
            for key, part in parts.items()
            for row in range(len(part))
        ]
        return names, np.concatenate(list(parts.values()))


def checked_inputs(values: ArrayLike, name: str) -> np.ndarray:
    """Finite float32 vectors, or images of uint8 or float32 with an axis of channels."""
    inputs = np.asarray(values)
    if inputs.ndim not in {2, 3, 4} or inputs.size == 0 or inputs.dtype.kind not in "biuf":
        raise InputError(
            f"The input array of {name} has shape {inputs.shape} and holds {inputs.dtype}. Give "
            "numbers, as [examples, features], [examples, height, width] or "
            "[examples, height, width, channels]."
        )
    inputs = inputs[..., None] if inputs.ndim == 3 else inputs
    if inputs.ndim == 4 and inputs.dtype.kind in "iu":
        if inputs.min() < 0 or inputs.max() > 255:
            raise InputError(
                f"The images of {name} must hold floats, or integers from 0 to 255. Convert them."
            )
        return inputs.astype(np.uint8, copy=False)
    if inputs.dtype != np.float32:
        check_memory(4 * inputs.size, f"The inputs of {name}, as float32,", _FEWER)
    with np.errstate(over="ignore"):
        inputs = inputs.astype(np.float32, copy=False)
    if not (finite := np.isfinite(inputs).reshape(len(inputs), -1).all(1)).all():
        raise InputError(
            f"{'Row' if inputs.ndim == 2 else 'Image'} {finite.argmin()} of {name} holds NaN or "
            "infinity, as float32. Mend or remove it."
        )
    return inputs


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or is cut short. {_ADVICE}")
    try:
        with zipfile.ZipFile(path) as members:
            arrays = (name for name in members.namelist() if name.endswith(".npy"))
            size = sum(_size_in_memory(*_shape_and_dtype(members, name)) for name in arrays)
        check_memory(size, f"The arrays of {path}", _FEWER)
        with np.load(path, allow_pickle=False) as archive:
            yield archive
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(f"{path} can't be read ({error}). {_ADVICE}") from error


def _read(archive: NpzFile, key: str) -> np.ndarray:
    assert archive.zip is not None
    if _shape_and_dtype(archive.zip, f"{key}.npy")[1].hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    return archive[key]


def _shape_and_dtype(members: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    if name not in members.namelist():
        raise ValueError(f"it has no array {name}")
    with members.open(name) as member:
        is_first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    return shape, dtype


def _size_in_memory(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """All but integer images become float32."""
    stays_bytes = len(shape) > 2 and dtype.kind in "iu"
    return math.prod(shape) * max(dtype.itemsize, 1 if stays_bytes else 4)


def _find(archive: NpzFile, names: Sequence[str]) -> dict[str, str]:
    """The key of each part of the first of these arrays that the file holds, in either case."""
    keys = {key.lower(): key for key in archive}
    for name in names:
        if name in keys:
            return {"all": keys[name]}
    for name in names:
        spellings = [(part, key) for part in _PARTS for key in (f"{name}_{part}", f"{part}_{name}")]
        if found := {part: keys[key] for part, key in spellings if key in keys}:
            return found
    return {}


def _classes(
    labels: np.ndarray, given_names: np.ndarray | None, count: int, name: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and not (labels % 1).any():
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "O" and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)
    if labels.shape not in {(count,), (count, 1)} or labels.dtype.kind not in "biuUS":
        raise InputError(
            f"The labels of {name} must be one integer or name for each of the {count} examples, "
            f"but are {labels.dtype} of shape {labels.shape}."
        )
    values, positions = np.unique(labels.ravel(), return_inverse=True)
    if given_names is not None and labels.dtype.kind in "biu":
        if given_names.ndim != 1 or values[0] < 0 or values[-1] >= len(given_names):
            raise InputError(
                f"The labels of {name} run from {values[0]} to {values[-1]}, but 'class_names' has "
                f"shape {given_names.shape}. Labels must be positions in 'class_names', from 0."
            )
        values = given_names[values.astype(int)]
    return positions.astype(np.int32), class_names_from(values.tolist(), name)
