"""A labelled data set in host memory."""

import hashlib
import itertools
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from metalearn.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs and their classes.

    Attributes:
        name: What reports call it.
        inputs: [examples, height, width, channels] images, or [examples, features] vectors.
        labels: [examples] positions in `class_names`.
        class_names: One distinct name for each class.
        synthetic: Whether a program drew the inputs.
        files: Each input's path, if it was read from a file of its own.
        origins: If a backbone made the inputs: a hash of the pixels that each came from. They
            then stand for the content, as features differ between machines by rounding.
    """

    name: str
    inputs: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    synthetic: bool = False
    files: tuple[str, ...] = ()
    origins: np.ndarray | None = None

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the content. It ignores the name, and how the file was compressed."""
        header = [self.inputs.shape, self.inputs.dtype.name, self.class_names]
        digest = hashlib.sha256(json.dumps(header).encode())
        digest.update(
            np.ascontiguousarray(self.inputs if self.origins is None else self.origins).data
        )
        digest.update(self.labels.astype("<i4").data)
        return digest.hexdigest()

    def select(self, class_names: Sequence[str]) -> Self:
        """Only these classes, numbered in the order given."""
        renumbered = np.full(len(self.class_names), -1, np.int32)
        renumbered[[self.class_names.index(name) for name in class_names]] = range(len(class_names))
        labels = renumbered[self.labels]
        kept = labels >= 0
        files = tuple(itertools.compress(self.files, kept))
        origins = None if self.origins is None else self.origins[kept]
        chosen = self.inputs[kept], labels[kept], tuple(class_names)
        return type(self)(self.name, *chosen, self.synthetic, files, origins)


def fingerprints(inputs: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each input, to tell whether it has been seen before."""
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def example_fingerprints(dataset: Dataset) -> np.ndarray:
    """The `fingerprints` of a data set's inputs, or of the images that they came from."""
    return fingerprints(dataset.inputs) if dataset.origins is None else dataset.origins


def class_name(value: object) -> str:
    """A label as text, without outer spaces. Accents are composed, as macOS stores them apart."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()


def class_names_from(values: Iterable[object], source: str) -> tuple[str, ...]:
    """The names of distinct labels, which must be distinct too."""
    names = tuple(map(class_name, values))
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(f"Two classes in {source} are called {repeated[0]!r}. Rename one of them.")
    return names
