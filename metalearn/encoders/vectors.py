"""Vectors: embeddings, or the numbers in a table's columns."""

import math
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.data.readers.loading import Location, list_dataset, list_inputs
from metalearn.data.readers.options import Reading
from metalearn.data.readers.rows import Rows, announce, check_same_backbone
from metalearn.encoders.base import ArrayEncoder
from metalearn.errors import InputError


class VectorEncoder(ArrayEncoder, frozen=True, kw_only=True, tag="vectors"):
    """Checks each vector's length, and standardises it if the training data was.

    Attributes:
        features: The header of each feature, if they are a table's columns.
        backbone: The model that made the training data's vectors, if their file said so.
        centre: What is subtracted from each feature, if they are standardised.
        scale: What each is then divided by.
    """

    features: tuple[str, ...] = ()
    backbone: str = ""
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @classmethod
    def fit(
        cls, examples: Dataset, trunk: str | None, image_size: int | None
    ) -> tuple[Self, Dataset]:
        """The encoder that takes these examples as they are, and the examples."""
        if trunk or image_size is not None:
            raise InputError(f"{examples.name} holds vectors. Leave out --trunk and --image-size.")
        announce(examples)
        return cls.of(examples), examples

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """The encoder that takes vectors like these as they are."""
        return cls.like(dataset.inputs, features=dataset.features, backbone=dataset.backbone)

    @classmethod
    def standardising(cls, dataset: Dataset) -> Self:
        """The encoder that gives these columns a mean of 0, and equal variances that add up to 1.

        Rows are then about as long as the unit-length features that the defaults suit.
        """
        spread = dataset.inputs.std(0, dtype=np.float64)
        scale = tuple((np.where(spread > 0, spread, 1) * math.sqrt(len(spread))).tolist())
        centre = tuple(dataset.inputs.mean(0, dtype=np.float64).tolist())
        inputs = (dataset.inputs - np.array(centre, np.float32)) / np.array(scale, np.float32)
        standard = cls.of(replace(dataset, inputs=inputs))
        return msgspec.structs.replace(standard, centre=centre, scale=scale)

    @property
    def repeats_by_chance(self) -> bool:
        return bool(self.centre)

    @property
    def standard(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.centre:
            return None
        return np.array(self.centre, np.float32), np.array(self.scale, np.float32)

    def read_examples(self, source: Location | Dataset, reading: Reading) -> Dataset:
        examples = list_dataset(source, replace(reading, features=self.features), None)
        check_same_backbone(examples.backbone, examples.name, self.backbone, "the run")
        return replace(examples, inputs=self.conform(examples.inputs))

    def read_inputs(self, source: Location, reading: Reading) -> Rows:
        rows = list_inputs(source, replace(reading, features=self.features))
        check_same_backbone(rows.backbone, rows.name, self.backbone, "the classifier")
        return rows

    def conform(self, inputs: np.ndarray) -> np.ndarray:
        wanted = f"The model reads vectors of {self.shape[0]} features"
        if (kind := InputKind.of(inputs)) in {InputKind.IMAGE_FILES, InputKind.TEXTS}:
            given = "texts" if kind is InputKind.TEXTS else "images"
            raise InputError(f"{wanted}. Give a table or an .npz file of them, and not {given}.")
        if inputs.shape[1:] != self.shape:
            raise InputError(f"{wanted}, but the inputs have shape {inputs.shape}.")
        inputs = self.standardise(inputs)
        # A standardised row is small if it is an ordinary one.
        self._warn_of_scale(inputs, may_be_small=bool(self.centre))
        return inputs
