"""What a run needs to know of where its tasks come from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import example_fingerprints
from metalearn.evaluation.problems import Problem
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import Config
from metalearn.tasks import Examples, Task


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


Encode = Callable[[str, Dataset, int], Examples]
"""From a part's name and its data to the examples that a learner reads. They stay on disk if the
last argument's number of them wouldn't fit in memory."""


class Source(ABC):
    """The tasks of the parts `train`, `val` and `test`. Data is read when it is first needed.

    Attributes:
        encoder_part: The part whose examples the encoder is learned on.
        has_class_pool: Whether each task's classes are drawn from a pool, as a `TaskSource`'s are.
    """

    encoder_part = "train"
    has_class_pool = False

    @cached_property
    def record(self) -> DataRecord:
        """What the run's folder and its result say of the data."""
        return self._describe()

    def announce(self) -> None:
        """Says in one line what was read."""
        return None

    def fingerprints(self, part: str) -> np.ndarray:
        """What tells a part's examples from new ones."""
        if part not in self._fingerprints:
            self._fingerprints[part] = example_fingerprints(self.examples(part))
        return self._fingerprints[part]

    @cached_property
    def _fingerprints(self) -> dict[str, np.ndarray]:
        return {}

    def certified_examples(self, part: str) -> Dataset | None:
        """The examples of a part that must be new and independent, if it has a fixed set."""
        return None

    def fresh_tasks(
        self, trained_on: Any, held_out: Any, config: Config
    ) -> tuple[Tasks, np.ndarray]:
        """Tasks like the training tasks that played no part in training, and their ids."""
        return trained_on, config.train_tasks + np.arange(config.gap_tasks, dtype=np.int32)

    @abstractmethod
    def examples(self, part: str) -> Dataset:
        """A part's examples, or a sample of them."""

    @abstractmethod
    def check(self, part: str, shape: Shape) -> None:
        """Raises `InputError` unless a part has such tasks."""

    @abstractmethod
    def tasks(self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode) -> Tasks:
        """A part's tasks, encoded either all at once or as they are drawn."""

    @abstractmethod
    def first_task_digest(self, tasks: Any) -> str:
        """Tells runs apart whose settings agree, but whose random numbers don't."""

    @abstractmethod
    def task_population(self, problem: Problem) -> str:
        """What one task's certificate covers. It raises if the examples may not be independent."""

    @abstractmethod
    def mean_error_covers(self, problem: Problem, count: int) -> dict[str, str]:
        """The words in which a bound from `count` test tasks differs from one from episodes."""

    @abstractmethod
    def gap_covers(self, problem: Problem) -> str:
        """What a noisy method's bound on its gap is about."""

    @abstractmethod
    def _describe(self) -> DataRecord:
        """Makes the `record`."""


def gap_between_episodes(origin: str, unseen: str) -> str:
    """What the gap is for tasks that are drawn from an `origin`, and not from what is `unseen`."""
    return (
        "the expected gap in 0-1 error between the training episodes and fresh episodes from the "
        f"same {origin}, over draws of those episodes and of the noise; not this run's own gap, "
        f"and not the {unseen}"
    )


def digest_of_rows(rows: Array) -> str:
    """A short hash of some row numbers."""
    return hashlib.sha256(np.asarray(rows, "<i4").data).hexdigest()[:16]
