"""What every certificate shares: its type and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from metalearn.errors import InputError
from metalearn.tasks import Examples, PyTree
from metalearn.text import confidence, round_up, terms_in_words

POPULATION = (
    "the class-balanced error on this task's classes, if each class's examples are independent "
    "draws and played no part in the run"
)
ONE_OF_TWO = (
    "Choose between the hold-out and the PAC-Bayes certificate before you see them. The lower of "
    "the two is wrong with a chance of up to 2δ."
)


class NoCertificateError(InputError):
    """A certificate's assumptions don't hold. The message says which."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """With probability 1 − `delta`, the error of `predictor` on `population` is at most `bound`.

    Attributes:
        bound: The upper bound on the error.
        delta: The chance that the bound is wrong.
        terms: Named parts that add up to the bound.
        predictor: In words, the classifier that the bound is about.
        population: In words, the inputs or tasks that it is about, and what it assumes of them.
        vacuous: Whether guessing among the classes would do as well.
    """

    bound: float
    delta: float
    terms: dict[str, float]
    predictor: str
    population: str
    vacuous: bool

    def __str__(self) -> str:
        terms = terms_in_words(self.terms)
        return (
            f"With {confidence(self.delta)} confidence, the error is at most "
            f"{round_up(self.bound)}{', which is vacuous' if self.vacuous else ''} ({terms}).\n"
            f"Predictor: {self.predictor}.\nCovers: {self.population}."
        )


@contextmanager
def reporting_precision() -> Iterator[None]:
    """Float64, on the CPU where there is one, since a TPU only imitates it."""
    on_cpu: Any = nullcontext()
    with suppress(RuntimeError):
        on_cpu = jax.default_device(jax.local_devices(backend="cpu")[0])
    with jax.enable_x64(True), on_cpu:
        yield


def is_vacuous(bound: float, num_classes: float) -> bool:
    """Whether a bound on the error is no better than guessing."""
    return bound >= 1 - 1 / num_classes


def own_ways(examples: Examples) -> int:
    """The number of classes that one task has."""
    return examples.num_classes if examples.class_mask is None else int(np.sum(examples.class_mask))


def own_class_sizes(examples: Examples) -> list[list[int]]:
    """For each of a batch of tasks, or for one, the sizes of the classes that it has."""
    labels = np.atleast_2d(np.where(examples.mask, np.asarray(examples.targets, int), -1))
    ways = examples.num_classes
    sizes = np.stack([np.bincount(own[own >= 0], minlength=ways)[:ways] for own in labels])
    has_class = np.broadcast_to(examples.class_mask is None or examples.class_mask, sizes.shape)
    return [own[has].tolist() for own, has in zip(sizes, has_class, strict=True)]


def each_task(batch: PyTree) -> list[PyTree]:
    """A batch of arrays as one pytree for each task."""
    leaves, structure = jax.tree.flatten(batch)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]
