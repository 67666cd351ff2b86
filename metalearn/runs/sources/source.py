"""What a run needs to know of where its tasks come from."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import example_fingerprints
from metalearn.tasks import Task


class Shape(NamedTuple):
    """A task's classes, and the support and query examples of each, or of a whole natural task."""

    ways: int
    shots: int
    queries: int


class Tasks(Protocol):
    """An endless numbered list of independent tasks, as a pytree. A `TaskSource` is one."""

    @property
    def queries(self) -> int:
        """Of each class. With none, the tasks are joint sets."""

    def tasks(self, ids: Array) -> Task:
        """These tasks, as a batch."""

    def task(self, task_id: Array | int) -> Task:
        """One task, with no batch axis."""


Encode = Callable[[str, Dataset], tuple[Array, Array | None]]
"""From a part's name and its examples to their encoded inputs and their codes."""


class Source(Protocol):
    """The tasks of the parts `train`, `val` and `test`. Data is read when it is first needed."""

    encoder_part: str = "train"
    """The part whose examples the encoder is learned on."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that the data itself fixes."""

    @property
    def holds_vectors(self) -> bool:
        """Whether the inputs are feature vectors, and not images."""

    @property
    def description(self) -> dict[str, Any]:
        """The `data` entry of the run's record and result."""

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The settings that suit the data, unless the user chooses others."""
        return {}

    def task_sizes(self, part: str) -> np.ndarray | None:
        """The rows of each of a part's real tasks. None if it has as many tasks as are drawn."""
        return None

    def announce(self) -> None:
        """Says in one line what was read."""
        return None

    def apart_from_training(self) -> "Source":
        """The same tasks, with an encoder that is independent of the training tasks."""
        return self

    def fingerprints(self, part: str) -> np.ndarray:
        """What tells a part's examples from new ones."""
        return example_fingerprints(self.examples(part))

    def through(self, backbone: Backbone) -> "Source":
        """The same tasks, with a backbone's features in place of their images."""

    def examples(self, part: str) -> Dataset:
        """A part's examples, or a sample of them."""

    def check(self, part: str, shape: Shape) -> None:
        """Raises `InputError` unless a part has such tasks."""

    def tasks(self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode) -> Tasks:
        """A part's tasks, encoded either all at once or as they are drawn."""

    def first_task_digest(self, tasks: Any) -> str:
        """Tells runs apart whose settings agree, but whose random numbers don't."""


def digest_of_rows(rows: Array) -> str:
    """Of some row numbers."""
    return hashlib.sha256(np.asarray(rows, "<i4").data).hexdigest()[:16]
