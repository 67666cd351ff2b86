"""What every kind of problem has: a loss, a split, and the words for its error."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn import bounds
from metalearn.data import Dataset
from metalearn.evaluation.assumptions import check_classes, check_inductive
from metalearn.evaluation.balancing import is_uneven
from metalearn.evaluation.certificate import POPULATION, NoCertificateError, own_ways
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.evaluation.posterior import SplitShape
from metalearn.evaluation.predicting import accuracy, score_task
from metalearn.learners import Learner
from metalearn.learners.interface import Loss
from metalearn.models.network import zero_one_loss
from metalearn.tasks import Examples, PyTree, Task
from metalearn.text import counted

_FEW_SHOTS = 30
_ENOUGH_HELD_OUT = 150


class HoldoutShape(NamedTuple):
    """What the labels alone say of a split. It is static, so the learner gets no other rows.

    A split that isn't `balanced` ignores the labels, and certifies the plain mean loss. If the
    examples come in groups, `groups` are the ones that are held out.
    """

    fraction: Any
    fitted: int
    held_out: int
    uneven: bool
    balanced: bool = True
    groups: tuple[int, ...] = ()

    @classmethod
    def plain(cls, count: int) -> Self:
        """The split of so many examples of a natural task."""
        if count < 2:
            raise NoCertificateError("It needs 2 examples: one to learn from, and one to test on.")
        fitted = count - held_out_count(count, ways=1)
        return cls(fitted / count, fitted, count - fitted, uneven=False, balanced=False)

    @classmethod
    def of(cls, support: Examples, fraction: float | None = None) -> Self:
        """The shape of one task's split, whatever its key."""
        if (smallest := check_classes(support)) < 2:
            raise NoCertificateError(
                f"The smallest class has {smallest} of the 2 examples that it needs: one to learn "
                "from, and another to test on."
            )
        if fraction is None:
            fraction = 1 - held_out_count(smallest, own_ways(support)) / smallest
        held_out, _, uneven = SplitShape.of(support, fraction)
        return cls(fraction, int(np.sum(support.mask)) - held_out, held_out, uneven)

    @classmethod
    def covering(cls, shapes: Sequence[Self]) -> tuple[Self, Array]:
        """A shape with room for each of these splits, and the `fraction` that each must keep."""
        fields = list(zip(*shapes, strict=True))
        return cls(*map(max, fields)), jnp.array(fields[0])

    @classmethod
    def by_group(
        cls, key: Array, support: Examples, *, balanced: bool, fraction: float | None = None
    ) -> Self:
        """Takes groups for the fit in a random order, until it has its share and every class.

        Where that stops depends only on the groups taken, so the others are still fresh draws.
        """
        mask = np.asarray(support.mask)
        groups, targets = np.asarray(support.groups)[mask], np.asarray(support.targets)[mask]
        names, own = np.unique(groups, return_inverse=True)
        places = np.asarray(jax.random.permutation(jax.random.split(key)[0], len(names)))
        taken = max(round((fraction or _fitted_share(len(names))) * len(names)), 1)
        if balanced:
            taken = max(taken, *(places[own][targets == x].min() + 1 for x in np.unique(targets)))
        if taken >= len(names):
            raise NoCertificateError(
                f"The fit needs all {counted(len(names), 'group')}, so none is left to test on. "
                "Give several groups of each class."
            )
        is_fitted = places[own] < taken
        fitted = support.take(jnp.asarray(np.flatnonzero(mask)[is_fitted]))
        uneven = balanced and bool(is_uneven(fitted))
        sizes = int(is_fitted.sum()), int((~is_fitted).sum())
        held_out = tuple(names[places >= taken].tolist())
        return cls(taken / len(names), *sizes, uneven, balanced, held_out)


def held_out_count(smallest: int, ways: int) -> int:
    """How many of each class are held out. The bound's margin depends only on their total."""
    most = smallest - max(round(_fitted_share(smallest) * smallest), 1)
    return min(most, max(_ENOUGH_HELD_OUT // ways, round(smallest / 5), 1))


def size_to_hold_out(count: int, ways: int, least: int) -> int:
    """About the first size of each class, from `least` up, at which so many are held out in all."""
    size = max(count // ways, least, 2)
    while ways * held_out_count(size, ways) < count:
        size += max(size // 100, 1)
    return size


def _fitted_share(smallest: int) -> float:
    """The share to fit that gave the tightest certificates, for five classes of this size."""
    return 0.4 if smallest <= _FEW_SHOTS else 0.5


class Problem:
    """What is predicted, and how a prediction is judged. What isn't overridden is for classes.

    Attributes:
        ways: The number of outputs: one for each class, or one for a regression.
    """

    __slots__ = ()
    ways: int

    is_balanced: ClassVar[bool] = False
    """Whether each class counts equally, and not each example. In a sample, none does."""
    has_classes: ClassVar[bool] = True
    training_loss: ClassVar[Loss] = staticmethod(optax.softmax_cross_entropy_with_integer_labels)
    measure: ClassVar[str] = "accuracy"
    """The key of the main score in a result."""
    bounded_measure: ClassVar[str] = "accuracy"
    """The key of the score that certificates are about."""
    sign: ClassVar[int] = 1
    """The main score times this is larger for a better learner."""
    error_name: ClassVar[str] = "error"
    predictor: ClassVar[str] = (
        "the class with the largest logit, after fitting the examples that were not held out"
    )

    def targets(self, dataset: Dataset) -> np.ndarray:
        """What a learner is given to fit."""
        return dataset.labels

    def loss(self, outputs: Array, targets: Array) -> Array:
        """Each example's error."""
        return zero_one_loss(outputs, targets)

    def nonconformity(self, outputs: Array, targets: Array) -> Array:
        """Each true answer's score. A set or an interval holds the answers that score least."""
        return jnp.take_along_axis(bounds.set_scores(outputs), targets[:, None], 1)[:, 0]

    def set_sizes(self, outputs: Array, threshold: Any) -> Array:
        """How many labels each input's set has at that threshold, or how wide its interval is."""
        return (bounds.set_scores(outputs) <= jnp.asarray(threshold)[..., None]).sum(-1)

    def bounded_loss(self, outputs: Array, targets: Array) -> Array:
        """The loss, cut off at its `limit`."""
        return jnp.minimum(self.loss(outputs, targets), self.limit())

    def limit(self) -> float:
        """The most that one example counts for in a bound. With no limit, it raises the remedy."""
        return 1.0

    def bounded_name(self) -> str:
        """The bounded loss, in words."""
        return "error"

    def guessing_error(self) -> float:
        """The mean loss of a predictor that ignores its input."""
        return 1 - 1 / self.ways

    def is_vacuous(self, bound: float) -> bool:
        """Whether guessing, or the limit alone, does as well as a bound on the bounded loss."""
        return bound >= min(self.limit(), self.guessing_error())

    def upper_bound(self, total: float, count: int, delta: float) -> float:
        """Bounds the mean bounded loss, if `count` independent examples had this `total`."""
        return binomial_upper_bound(round(total), count, delta)

    def holdout_shape(
        self, key: Array, learner: Learner, support: Examples, fraction: float | None = None
    ) -> HoldoutShape:
        """How tasks like `support` are split for a certificate. If they can't be, it raises why."""
        self.limit()
        check_inductive(learner)
        if support.groups is not None:
            return HoldoutShape.by_group(key, support, balanced=self.is_balanced, fraction=fraction)
        if not self.is_balanced:
            return HoldoutShape.plain(len(support.mask))
        return HoldoutShape.of(support, fraction)

    def population(self) -> str:
        """What one task's certificate covers, and what it assumes."""
        if self.is_balanced:
            return POPULATION
        return (
            f"the {self.bounded_name()} on new rows of this task, if its rows are independent "
            "draws and played no part in the run"
        )

    def scores(self, key: Array, learner: Learner, state: PyTree, task: Task) -> dict[str, Array]:
        """What `score_task` gives, in the user's units."""
        return score_task(key, learner, state, task)

    def bounded_score(self, outputs: Array, examples: Examples) -> Array:
        """The `bounded_measure` of some outputs."""
        return accuracy(outputs, examples)

    @staticmethod
    def error_of(score: Any) -> Any:
        """The mean bounded loss that a `bounded_measure` stands for."""
        return 1 - score
