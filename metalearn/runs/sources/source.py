"""What a run needs to know of where its tasks come from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder
from metalearn.tasks import Task


class Shape(NamedTuple):
    """A task's classes, and the support and query examples of each."""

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

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that the data itself fixes."""

    @property
    def holds_vectors(self) -> bool:
        """Whether the inputs are feature vectors, and not images."""

    @property
    def description(self) -> dict[str, Any]:
        """The `data` entry of the run's record and result."""

    def through(self, backbone: Backbone) -> "Source":
        """The same tasks, with a backbone's features in place of their images."""

    def examples(self, part: str) -> Dataset:
        """A part's examples, or a sample of them. The encoder is learned on the training part's."""

    def check(self, part: str, shape: Shape) -> None:
        """Raises `InputError` unless a part has such tasks."""

    def tasks(self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode) -> Tasks:
        """A part's tasks, encoded either all at once or as they are drawn."""

    def first_task_digest(self, tasks: Any) -> str:
        """Tells runs apart whose settings agree, but whose random numbers don't."""
