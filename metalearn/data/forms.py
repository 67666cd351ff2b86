"""Brings new inputs to the form that a model was trained on."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.data.arrays import checked_dataset, read_npz_inputs
from metalearn.data.dataset import Dataset
from metalearn.data.folders import list_images, read_images
from metalearn.data.images import Shape, resize_images
from metalearn.data.memory import check_memory
from metalearn.data.sources import load_dataset
from metalearn.errors import InputError

Form = Mapping[str, Any]
"""One input's `shape` and `dtype`, and the `range` of the training data's values."""

_SUSPECT_RATIO = 30

logger = logging.getLogger(__name__)


def form_of(inputs: np.ndarray) -> dict[str, Any]:
    """The form of a data set's inputs."""
    extremes = [inputs.min().item(), inputs.max().item()]
    return {"shape": list(inputs.shape[1:]), "dtype": inputs.dtype.name, "range": extremes}


def image_shape(form: Form, path: str | os.PathLike[str]) -> Shape | None:
    """The shape to decode the image files at `path` to. None if they aren't image files."""
    if not os.path.isdir(own := Path(path).expanduser()) and own.suffix.lower() == ".npz":
        return None
    if len(form["shape"]) == 1 and os.path.exists(own):
        raise InputError(
            f"The model reads vectors of {form['shape'][0]} features. Give an .npz file of them, "
            f"and not {path}."
        )
    return tuple(form["shape"]) if len(form["shape"]) == 3 else None


def read_inputs(source: str | os.PathLike[str], form: Form) -> tuple[list[str], np.ndarray]:
    """Names and inputs: an `.npz` file's rows by their number, or image files by their path."""
    if shape := image_shape(form, path := _existing(source)):
        return read_images(path, shape)
    return read_npz_inputs(path)


def list_inputs(source: str | os.PathLike[str]) -> tuple[list[str], np.ndarray]:
    """As `read_inputs`, but image files aren't decoded: their inputs are paths."""
    if not (path := _existing(source)).is_dir() and path.suffix.lower() == ".npz":
        return read_npz_inputs(path)
    return list(map(str, paths := list_images(path))), paths


def _existing(source: str | os.PathLike[str]) -> Path:
    if not (source and os.path.exists(path := Path(source).expanduser())):
        raise InputError(f"There is no {os.fspath(source)!r}. Give an image, a folder or an .npz.")
    return path


def read_labelled(source: str | os.PathLike[str] | Dataset, form: Form) -> Dataset:
    """A data set, or what `load_dataset` reads, in this form."""
    if not isinstance(source, Dataset):
        source = load_dataset(source, image_shape=image_shape(form, source))
    dataset = checked_dataset(source)
    return replace(dataset, inputs=conform(dataset.inputs, form))


def check_batch(images: np.ndarray, width: int) -> None:
    """Refuses one colour image, which would pass for a batch of thin grey ones."""
    if images.shape[2:] in {(3, 1), (4, 1)} and images.shape[2] != width:
        raise InputError("This looks like one colour image. Give a batch of them, such as x[None].")


def conform(inputs: np.ndarray, form: Form) -> np.ndarray:
    """Checked inputs in this form. Images are resized; vectors must have the right length."""
    shape = tuple(form["shape"])
    if inputs.shape[1:] != shape and (len(shape) == 1 or inputs.ndim == 2):
        wanted = f"vectors of {shape[0]} features" if len(shape) == 1 else "images"
        raise InputError(f"The model reads {wanted}, but the inputs have shape {inputs.shape}.")
    low, high = form["range"]
    if inputs.dtype == form["dtype"] == "float32":
        ratio = np.abs(inputs).max() / (max(-low, high) or 1)
        if not 1 / _SUSPECT_RATIO < ratio < _SUSPECT_RATIO:
            logger.warning(
                "These inputs run from %g to %g, and the training data from %g to %g. "
                "Check that they are scaled in the same way.",
                inputs.min(),
                inputs.max(),
                low,
                high,
            )
    if len(shape) == 1:
        return inputs
    check_batch(inputs, shape[1])
    if form["dtype"] == "uint8" and inputs.dtype != np.uint8:
        if inputs.min() < 0 or inputs.max() > 1:
            raise InputError(
                f"The model reads 8-bit images, and these floats run from {inputs.min():g} to "
                f"{inputs.max():g}. Give uint8, or floats from 0 to 1."
            )
        inputs = np.rint(255 * inputs).astype(np.uint8)
    inputs = resize_images(inputs, shape)
    if form["dtype"] == "uint8" or inputs.dtype != np.uint8:
        return inputs
    if low < 0 or high > 1:
        raise InputError(
            f"The model was trained on floats from {low:g} to {high:g}, and can't tell how 8-bit "
            "images were scaled to those. Give an .npz file of floats, scaled in the same way."
        )
    check_memory(4 * inputs.size, "The images, as float32,", "Give fewer at a time.")
    return inputs.astype(np.float32) / 255
