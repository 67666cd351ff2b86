"""The three kinds of problem, as records that a saved classifier holds."""

from decimal import ROUND_CEILING, Context
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Struct

from metalearn.data import Dataset
from metalearn.evaluation.certificate import NoCertificateError
from metalearn.evaluation.gap import task_loss
from metalearn.evaluation.meta_test import score_task
from metalearn.evaluation.problem_base import HoldoutShape as HoldoutShape
from metalearn.evaluation.problem_base import Problem as Problem
from metalearn.evaluation.problem_base import held_out_count as held_out_count
from metalearn.evaluation.problem_base import size_to_hold_out as size_to_hold_out
from metalearn.learners import Learner
from metalearn.learners.interface import mean_loss
from metalearn.tasks import Examples, PyTree, Task


class _Record(Problem, Struct, frozen=True, kw_only=True, tag_field="kind"):
    ways: int


class BalancedClasses(_Record, frozen=True, tag="balanced classes"):
    """Classes that count equally, whatever their sizes. Equally many of each are held out."""

    is_balanced = True


class ClassesAsTheyOccur(_Record, frozen=True, tag="classes as they occur"):
    """The classes of a natural task. Rows are held out whatever their class."""


class Regression(_Record, frozen=True, kw_only=True, tag="regression"):
    """One number to predict. Learners see it standardised, and errors are in its own units.

    Outputs are `[examples, 1]`, or have a second column of spreads, which intervals are scaled by.

    Attributes:
        centre: The mean of the training targets.
        scale: Their standard deviation.
        cap: The most that one squared error counts for in a bound. With 0, there is no bound.
    """

    ways: int = 1
    centre: float
    scale: float
    cap: float

    has_classes = False
    training_loss = staticmethod(optax.squared_error)
    measure = "mse"
    bounded_measure = "capped_mse"
    sign = -1
    error_name = "mean squared error"
    set_size_name = "Width of an interval"
    predictor = "the fit to the examples that were not held out"

    def targets(self, dataset: Dataset) -> np.ndarray:
        assert dataset.targets is not None
        return ((dataset.targets - self.centre) / self.scale).astype(np.float32)[:, None]

    def loss(self, outputs: Array, targets: Array) -> Array:
        return self.scale**2 * jnp.square(jnp.subtract(outputs[..., :1], targets)).sum(-1)

    def nonconformity(self, outputs: Array, targets: Array) -> Array:
        return jnp.abs(outputs[:, 0] - targets[:, 0]) / self.spreads(outputs)

    def set_sizes(self, outputs: Array, threshold: Any) -> Array:
        return 2 * self.scale * threshold * self.spreads(outputs)

    @staticmethod
    def spreads(outputs: Any) -> Any:
        """Each output's spread. They are all 1 for a learner that predicts none."""
        return outputs[:, 1] if outputs.shape[1] > 1 else np.ones(len(outputs), outputs.dtype)

    def limit(self) -> float:
        if not self.cap:
            raise NoCertificateError(
                "A bound needs a bounded loss, and squared error has no limit. Give --loss-cap, "
                "the most that one example's squared error may count for."
            )
        return self.cap

    def bounded_name(self) -> str:
        return f"squared error, capped at {self.limit():g} for each example,"

    def guessing_error(self) -> float:
        return self.scale**2

    def upper_bound(self, total: float, count: int, delta: float) -> float:
        return self.mean_bound(total / count, count, delta)

    def scores(self, key: Array, learner: Learner, state: PyTree, task: Task) -> dict[str, Array]:
        scores = score_task(key, learner, state, task)
        scores |= {name: self.scale**2 * scores[name] for name in scores if name.endswith("mse")}
        if self.cap:
            scores[self.bounded_measure] = task_loss(key, learner, state, task, self.bounded_loss)
        return scores

    def bounded_score(self, outputs: Array, examples: Examples) -> Array:
        return mean_loss(self.bounded_loss, outputs, examples)

    @staticmethod
    def error_of(score: Any) -> Any:
        return score

    @staticmethod
    def shown(error: float) -> str:
        return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal_from_float(error):f}"


AnyProblem = BalancedClasses | ClassesAsTheyOccur | Regression
