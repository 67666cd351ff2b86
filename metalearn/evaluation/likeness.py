"""What a forecast's calibration tasks were like, which a new task must be too."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from metalearn.compiling import QUICKLY
from metalearn.data import NaturalTasks
from metalearn.data.tasks.natural import support_in_words
from metalearn.data.tasks.sized_episodes import SizedEpisodes, classes_in_words
from metalearn.errors import InputError
from metalearn.evaluation.certificate import own_class_sizes
from metalearn.tasks import Examples, Task

LEAST_QUERIES = 5
"""Of each class of an episode, or of a natural task. On fewer, most tasks make no error by luck."""


class NoForecastError(InputError):
    """A forecast's assumptions don't hold, or there is nothing to calibrate on."""


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """What all the calibration tasks have in common. A field is None where they differ.

    Attributes:
        ways: Their number of classes or outputs.
        size: The number of examples in each support.
        class_sizes: The number in each class, from the largest down.
        balanced: Whether the classes counted equally in each fit.
        scored_on: What each one's error was measured on, in words.
        assumes: A sentence on how they were drawn.
    """

    ways: int | None
    size: int | None
    class_sizes: tuple[int, ...] | None = None
    balanced: bool
    scored_on: str
    assumes: str = ""

    @classmethod
    def of(cls, tasks: Any, count: int) -> Self:
        """Of the first `count` tasks of a list or a batch. It refuses too few queries."""
        if isinstance(tasks, SizedEpisodes):
            _check_queries(tasks.queries, "queries of each class")
            return cls(
                ways=len(tasks.sizes),
                size=sum(tasks.sizes),
                class_sizes=tuple(sorted(tasks.sizes, reverse=True)),
                balanced=True,
                scored_on=f"{tasks.queries} new examples of each class",
                assumes=classes_in_words(related=tasks.related),
            )
        if isinstance(tasks, NaturalTasks):
            queries = np.minimum(np.asarray(tasks.sizes) - tasks.shots, tasks.queries)
            if _has_classes(examples := tasks.examples):
                _check_queries(queries.min(), "queries")
            return cls(
                ways=examples.num_classes,
                size=tasks.shots,
                balanced=examples.balanced,
                scored_on=f"{_range(queries)} {'later' if tasks.in_order else 'other'} rows",
                assumes=f"The support must be {support_in_words(in_order=tasks.in_order)}.",
            )
        return cls._of_batch(tasks if isinstance(tasks, Task) else labels_of(tasks, count))

    @classmethod
    def _of_batch(cls, tasks: Task) -> Self:
        support, query = tasks.support, tasks.query
        if query is None:
            raise ValueError("A forecast is calibrated on tasks with queries.")
        sizes, queries, class_sizes = np.sum(support.mask, -1), np.sum(query.mask, -1), None
        if _has_classes(support):
            if len(of_each := set().union(*_class_sizes(query))) == 1:  # They are episodes.
                _check_queries(min(of_each), "queries of each class")
            _check_queries(queries.min(), "queries")
            if len(found := _class_sizes(support)) == 1 < len(sizes):
                class_sizes = min(found)
        return cls(
            ways=min(ways) if len(ways := _ways(support)) == 1 else None,
            size=int(sizes[0]) if sizes.min() == sizes.max() else None,
            class_sizes=class_sizes,
            balanced=support.balanced,
            scored_on=f"{_range(queries)} queries",
        )

    def check(self, supports: Examples) -> None:
        """Raises unless each of a batch of supports has the calibration tasks' shape."""
        is_like = self.ways is None or _ways(supports) == {self.ways}
        if is_like and self.size:
            is_like = bool((np.sum(supports.mask, -1) == self.size).all())
        if is_like and self.class_sizes:
            is_like = _class_sizes(supports) == {self.class_sizes}
        if not is_like:
            size = f" of {self.size} examples" if self.size else ""
            outputs = f"{self.ways or 'any number of'} outputs"
            classes = f"classes of {self.class_sizes}" if self.class_sizes else outputs
            raise InputError(
                f"This was calibrated for supports{size}, with {classes}. Calibrate again, with "
                "the new task's class_sizes or shots."
            )


def _check_queries(count: int, noun: str) -> None:
    if count < LEAST_QUERIES:
        raise NoForecastError(
            f"A calibration task needs {LEAST_QUERIES} {noun}, and one has {count}. On so few, "
            "most tasks make no error by luck. Give more queries."
        )


@partial(jax.jit, static_argnums=1, compiler_options=QUICKLY)
def labels_of(tasks: Any, count: int) -> Task:
    """A list's first tasks, without their inputs."""
    batch = tasks.tasks(np.arange(count, dtype=np.int32))
    support, query = (
        x and x.replace(inputs=None, codes=None) for x in (batch.support, batch.query)
    )
    return Task(batch.id, support, query)


def _has_classes(examples: Examples) -> bool:
    return examples.targets.dtype.kind in "iu"


def _ways(examples: Examples) -> set[int]:
    return (
        set(map(len, _class_sizes(examples))) if _has_classes(examples) else {examples.num_classes}
    )


def _class_sizes(examples: Examples) -> set[tuple[int, ...]]:
    """Those of each task's own classes, from the largest down."""
    return {tuple(sorted(sizes, reverse=True)) for sizes in own_class_sizes(examples)}


def _range(counts: np.ndarray) -> str:
    return " to ".join(map(str, dict.fromkeys((int(counts.min()), int(counts.max())))))
