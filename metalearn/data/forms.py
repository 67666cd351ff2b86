"""Brings new inputs to the form that a model was trained on."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from metalearn.data.dataset import Dataset
from metalearn.data.images import Shape, decode_images, resize_images
from metalearn.data.memory import check_memory
from metalearn.data.npz import usual_layout
from metalearn.data.reading import Reading
from metalearn.data.rows import Rows
from metalearn.data.sources import Location, decoded, list_dataset, list_inputs
from metalearn.errors import InputError

Form = Mapping[str, Any]
"""One input's `shape` and `dtype`, and the `range` of the training data's values.

A table's has its `features` too. If they are standardised it has each one's `centre` and `scale`,
and for regression the same two of the `target`.
"""

_SUSPECT_RATIO = 30

logger = logging.getLogger(__name__)


def form_of(inputs: np.ndarray, features: tuple[str, ...] = ()) -> dict[str, Any]:
    """The form of a data set's inputs."""
    extremes = [inputs.min().item(), inputs.max().item()]
    form = {"shape": list(inputs.shape[1:]), "dtype": inputs.dtype.name, "range": extremes}
    return form | {"features": list(features)} if features else form


def standard_form(dataset: Dataset, *, columns: bool) -> dict[str, Any]:
    """The form that standardises a data set's targets, and its `columns` if that is asked.

    Columns get a mean of 0 and equal variances that add up to 1. Rows are then about as long as the
    unit-length features that the defaults suit.
    """
    entries: dict[str, Any] = {}
    if dataset.targets is not None:
        mean, std = float(dataset.targets.mean()), float(dataset.targets.std())
        entries["target"] = {"centre": mean, "scale": std or 1.0}
    if columns:
        spread = dataset.inputs.std(0, dtype=np.float64)
        scale = np.where(spread > 0, spread, 1) * math.sqrt(len(spread))
        centre = dataset.inputs.mean(0, dtype=np.float64)
        entries |= {"centre": centre.tolist(), "scale": scale.tolist()}
    return form_of(standardised(dataset.inputs, entries), dataset.features) | entries


def standardised(inputs: np.ndarray, form: Form) -> np.ndarray:
    """Vectors less the form's centre and over its scale, if it has them."""
    if "centre" not in form:
        return inputs
    return (inputs - np.float32(form["centre"])) / np.float32(form["scale"])


def targets_of(dataset: Dataset, form: Form) -> np.ndarray:
    """What a learner is given: class numbers, or [examples, 1] standardised targets."""
    if dataset.targets is None:
        return dataset.labels
    centre, scale = form["target"]["centre"], form["target"]["scale"]
    return ((dataset.targets - centre) / scale).astype(np.float32)[:, None]


def read_inputs(source: Location, form: Form, reading: Reading) -> Rows:
    """Rows that need no labels, with image files decoded at the form's size."""
    rows = list_inputs(source, _suited(reading, form))
    if rows.inputs.dtype != object:
        return rows
    files = list(zip(rows.files, rows.inputs, strict=True))
    return replace(rows, inputs=decode_images(files, _image_shape(form, source)))


def read_labelled(source: Location | Dataset, form: Form, reading: Reading) -> Dataset:
    """A data set, or what `load_dataset` reads, in this form."""
    shape = tuple(form["shape"]) if len(form["shape"]) == 3 else None
    dataset = list_dataset(source, _suited(reading, form), shape)
    if dataset.inputs.dtype == object:
        dataset = decoded(source, dataset, _image_shape(form, source))
    return replace(dataset, inputs=conform(dataset.inputs, form))


def _suited(reading: Reading, form: Form) -> Reading:
    blank = np.empty((1, *form["shape"]), bool)
    is_unusual = usual_layout(blank)[0].shape != blank.shape
    return replace(reading, features=tuple(form.get("features", ())), keeps_layout=is_unusual)


def _image_shape(form: Form, source: object) -> Shape:
    if len(form["shape"]) == 1:
        raise InputError(
            f"The model reads vectors of {form['shape'][0]} features. Give a table or an .npz file "
            f"of them, and not the images of {source}."
        )
    return tuple(form["shape"])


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
    inputs, (low, high) = standardised(inputs, form), form["range"]
    if inputs.dtype == form["dtype"] == "float32":
        ratio = np.abs(inputs).max() / (max(-low, high) or 1)
        # A standardised row is small if it is an ordinary one.
        if ratio > _SUSPECT_RATIO or (ratio < 1 / _SUSPECT_RATIO and "centre" not in form):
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
