"""Images as pixels, for a trunk that a run has trained."""

from dataclasses import replace

import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.memory import check_memory
from metalearn.data.readers.images import decode_images, resize_images
from metalearn.data.readers.loading import Location, decoded, list_dataset, list_inputs
from metalearn.data.readers.npz import usual_layout
from metalearn.data.readers.options import Reading
from metalearn.data.readers.rows import Rows
from metalearn.encoders.base import ArrayEncoder
from metalearn.errors import InputError


class ImageEncoder(ArrayEncoder, frozen=True, kw_only=True, tag="images"):
    """Brings images to the size, the channels and the type of the training data."""

    def read_examples(self, source: Location | Dataset, reading: Reading) -> Dataset:
        examples = list_dataset(source, self._suited(reading), self.shape)
        if InputKind.of(examples.inputs) is InputKind.IMAGE_FILES:
            examples = decoded(source if reading.may_cache else examples, examples, self.shape)
        return replace(examples, inputs=self.conform(examples.inputs))

    def read_inputs(self, source: Location, reading: Reading) -> Rows:
        rows = list_inputs(source, self._suited(reading))
        if InputKind.of(rows.inputs) is not InputKind.IMAGE_FILES:
            return rows
        files = list(zip(rows.files, rows.inputs, strict=True))
        return replace(rows, inputs=decode_images(files, self.shape))

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        if InputKind.of(inputs) in {InputKind.VECTORS, InputKind.TEXTS}:
            raise InputError(f"The model reads images, but the inputs have shape {inputs.shape}.")
        self._warn_of_scale(inputs)
        check_batch(inputs, self.shape[1])
        if self.dtype == "uint8" and inputs.dtype != np.uint8:
            if inputs.min() < 0 or inputs.max() > 1:
                raise InputError(
                    f"The model reads 8-bit images, and these floats run from {inputs.min():g} to "
                    f"{inputs.max():g}. Give uint8, or floats from 0 to 1."
                )
            inputs = np.rint(255 * inputs).astype(np.uint8)
        inputs, (low, high) = resize_images(inputs, self.shape), self.range
        if inputs.dtype == self.dtype:
            return inputs
        if low < 0 or high > 1:
            raise InputError(
                f"The model was trained on floats from {low:g} to {high:g}, and can't tell how "
                "8-bit images were scaled to those. Give an .npz file of floats, scaled in the "
                "same way."
            )
        check_memory(4 * inputs.size, "The images, as float32,", "Give fewer at a time.")
        return inputs.astype(np.float32) / 255

    def _suited(self, reading: Reading) -> Reading:
        """Arrays keep their axes if the training data had a shape that a reader would change."""
        image = np.empty((1, *self.shape), bool)
        return replace(reading, keeps_layout=usual_layout(image)[0].shape != image.shape)


def check_batch(images: np.ndarray, width: int) -> None:
    """Refuses one colour image, which would pass for a batch of thin grey ones."""
    if images.shape[2:] in {(3, 1), (4, 1)} and images.shape[2] != width:
        raise InputError("This looks like one colour image. Give a batch of them, such as x[None].")
