"""A labelled data set in host memory."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs and their classes.

    Attributes:
        name: What reports call it.
        inputs: [examples, height, width, channels] images.
        labels: [examples] positions in `class_names`.
        class_names: One distinct name for each class.
        synthetic: Whether a program drew the inputs.
    """

    name: str
    inputs: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    synthetic: bool = False

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content. It ignores the name, and how the file was compressed."""
        header = [self.inputs.shape, self.inputs.dtype.name, self.class_names]
        digest = hashlib.sha256(json.dumps(header).encode())
        digest.update(np.ascontiguousarray(self.inputs).data)
        digest.update(self.labels.astype("<i4").data)
        return digest.hexdigest()

    def select(self, class_names: Sequence[str]) -> Self:
        """Only these classes, numbered in the order given."""
        renumbered = np.full(len(self.class_names), -1, np.int32)
        renumbered[[self.class_names.index(name) for name in class_names]] = range(len(class_names))
        labels = renumbered[self.labels]
        kept = labels >= 0
        return type(self)(
            self.name, self.inputs[kept], labels[kept], tuple(class_names), self.synthetic
        )
