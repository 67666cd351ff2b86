"""The forecast: other tasks vouch for a new one, if it is like them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from metalearn import bounds
from metalearn.data import NaturalTasks, TaskSource
from metalearn.data.tasks.sized_episodes import SizedEpisodes
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.error_predictor import ErrorPredictor, support_statistics
from metalearn.evaluation.likeness import Likeness
from metalearn.evaluation.task_errors import cross_validated_losses, fitted_lazily, measure_tasks
from metalearn.learners import Learner
from metalearn.learners.interface import Loss
from metalearn.models.network import zero_one_loss
from metalearn.platforms import by_platform
from metalearn.tasks import Examples, PyTree, Task

Guess = Callable[[Examples], ArrayLike]

_LEAST_TO_FIT = 10
_TEST_LEVEL = 0.05
_ROUNDING = 1 + 1e-6
"""Errors tie often, and a new one that equals the threshold's must not exceed it by rounding."""


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """A task like the calibration tasks errs at most `bound`, but for a chance `delta`.

    It is no certificate: it needs that likeness, and `delta` is an average over tasks.

    Attributes:
        bound: The most that `predict` should err on the queries that `scored_on` names. It is no
            bound on the true error, which may be higher.
        delta: The chance that it errs more: the one that was asked for or, with too few tasks,
            1/(`num_tasks` + 1).
        num_tasks: The number of calibration tasks: the earlier tasks that the learner was measured
            on.
        tasks_needed: How many of them the δ that was asked for needs.
        scored_on: In words, what each calibration task's error was measured on.
        assumes: In words, how those tasks were drawn, if that is known.
        predict: From inputs to the outputs of the predictor that the forecast is about: the fit to
            the whole support, made as the calibration tasks' fits were.
    """

    bound: float
    delta: float
    num_tasks: int
    tasks_needed: int
    scored_on: str = "queries like theirs"
    assumes: str = ""
    predict: Callable[[Array], Array] | None = field(default=None, repr=False, compare=False)
    _balanced: bool | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        are_few = self.num_tasks < self.tasks_needed
        few = f" The δ asked for needs {self.tasks_needed}." if are_few else ""
        return (
            f"Forecast: if this task is like the {self.num_tasks} calibration tasks, its error "
            f"on {self.scored_on} is at most {self.bound:.4g}, but for a chance of "
            f"{self.delta:.3g} over all of them.{few} {self.assumes}"
        ).strip()


class Queries(NamedTuple):
    """What the fits to some tasks made of their queries, with each query's target and task."""

    outputs: np.ndarray
    targets: np.ndarray
    tasks: np.ndarray


class ForecastCheck(NamedTuple):
    """What `check_forecast` found."""

    own_error: float | None
    contradicted: bool


@dataclass(frozen=True, eq=False)
class Calibration:
    """A learner's errors on earlier tasks, as `calibrate_forecast` measured them.

    Attributes:
        errors: `[tasks]`, each calibration task's error.
        guesses: What `error_predictor` made of each one's support.
        error_predictor: From a batch of supports to a guess of each one's √error. Another
            calibration may take it.
    """

    errors: np.ndarray
    guesses: np.ndarray
    error_predictor: Guess = field(repr=False)
    _likeness: Likeness = field(repr=False)
    _fitted: Callable[[Examples], Callable[[Array], Array]] = field(repr=False)
    _queries: Queries = field(repr=False)

    @property
    def scored_on(self) -> str:
        """In words, what each task's error was measured on. A forecast bounds the same."""
        return self._likeness.scored_on

    @property
    def assumes(self) -> str:
        """In words, how the tasks were drawn, if that is known."""
        return self._likeness.assumes

    def forecast(self, support: Examples, *, delta: float = 0.05) -> Forecast:
        """The forecast for one new task of the calibrated sizes, with the predictor it is about."""
        batch = jax.tree.map(lambda leaf: leaf[None], support)
        return Forecast(
            bound=float(self.bounds(batch, delta=delta)[0]),
            delta=self.allowed(delta),
            num_tasks=len(self.errors),
            tasks_needed=bounds.tasks_needed(delta),
            scored_on=self.scored_on,
            assumes=self.assumes,
            predict=self._fitted(support.replace(balanced=self._likeness.balanced)),
            _balanced=self._likeness.balanced,
        )

    def bounds(self, supports: Examples, *, delta: float = 0.05) -> np.ndarray:
        """The `forecast`'s bound for each of a batch of tasks."""
        self._likeness.check(supports)
        supports = supports.replace(balanced=self._likeness.balanced)
        guess = np.asarray(self.error_predictor(supports), np.float64)
        with reporting_precision():
            found = jax.jit(bounds.task_forecast, static_argnames="delta")(
                errors=self.errors, guesses=self.guesses, guess=guess, delta=self.allowed(delta)
            )
        return _ROUNDING * np.asarray(found.total)

    def allowed(self, delta: float) -> float:
        """The δ that a forecast will have: this one, or the least that so few tasks allow."""
        if not 0 < delta < 1:
            raise InputError(f"delta must be between 0 and 1, not {delta}.")
        return max(delta, 1 / (len(self.errors) + 1))


def calibrate_forecast(
    key: Array,
    learner: Learner,
    state: PyTree,
    tasks: TaskSource | NaturalTasks | Task,
    *,
    tuning: Sequence[TaskSource | NaturalTasks | Task] = (),
    tuning_tasks: int = 200,
    error_predictor: Guess | None = None,
    class_sizes: Sequence[int] | None = None,
    class_groups: Mapping[str, str] | None = None,
    loss: Loss = zero_one_loss,
) -> Calibration:
    """Measures a learner on independent tasks, so as to forecast its error on a new one.

    The result's `forecast` takes the new task's support, and applies `bounds.task_forecast`. A
    forecast is no certificate: it holds only if the new task is like these *calibration tasks*.

    Args:
        key: Seeds the partition, the examples and the fits. The best of several is no forecast.
        tasks: Tasks that nothing was trained or tuned on. A source's classes are partitioned into
            episodes that share none, so they must be independent, as a class's rotations are not.
            Natural tasks count once each. A batch is taken as it is, so its tasks must be
            independent, and episodes that overlap in classes are not.
        tuning: Training or validation tasks, on which to fit a guess of a task's error from its
            support. With none, every task gets the same forecast.
        tuning_tasks: How many tasks are drawn from each source in `tuning`.
        error_predictor: In place of `tuning`: any rule from a batch of supports to a guess of each
            one's √error, if `tasks` had no part in it.
        class_sizes: Each class's number of examples in the new task, if a source's ways and shots
            aren't those. Unequal classes count equally in the fit, as in `certify_holdout`.
        class_groups: The group of each of the sources' classes, by name, if the new task's classes
            are related. Each episode's classes are then from one group.
        loss: The loss of each example, whose mean is forecast. It needn't be bounded.
    """
    if tuning and error_predictor:
        raise InputError("Give tuning tasks or an error_predictor, and not both.")
    draw_key, calibration_key = jax.random.split(key)
    keys = jax.random.split(draw_key, 1 + len(tuning))
    listed = partial(_listed, sizes=class_sizes, class_groups=class_groups)
    drawn = [listed(x, y, tuning_tasks) for x, y in zip(keys[1:], tuning, strict=True)]
    independent = listed(keys[0], tasks, None)
    return calibrated(calibration_key, learner, loss, state, independent, error_predictor or drawn)


def calibrated(
    key: Array,
    learner: Learner,
    loss: Loss,
    state: PyTree,
    independent: tuple[Any, int],
    tuning: Guess | Sequence[tuple[Any, int]],
    progress: Callable[[int], None] = lambda done: None,
) -> Calibration:
    """`calibrate_forecast`, for lists of tasks that each come with their count."""
    own_key, tuning_key = jax.random.split(key)
    likeness = Likeness.of(*independent)
    measured: list[tuple[np.ndarray, np.ndarray]] = []

    def show(done: int) -> None:
        progress(done + sum(len(errors) for errors, _ in measured))

    guess, lists = (tuning, ()) if callable(tuning) else (_no_guess, tuning)
    counts = [count for _, count in lists]
    # With one size of block for all the lists, they share their compiled programs.
    block = min(max([independent[1], *counts]), by_platform(cpu=10, accelerator=100))

    def measure(key: Array, listed: tuple[Any, int], keep: Any) -> PyTree:
        return measure_tasks(
            key, learner, loss, state, *listed, keep=keep, block=block, progress=show
        )

    if sum(counts) >= _LEAST_TO_FIT:
        for key, listed in zip(jax.random.split(tuning_key, len(lists)), lists, strict=True):
            measured.append(measure(key, listed, lambda x, _: support_statistics(x.support)))
        errors, statistics = (np.concatenate(x, dtype=float) for x in zip(*measured, strict=True))
        guess = ErrorPredictor.fitted(statistics, errors)

    def keep(batch: Any, outputs: Array) -> PyTree:
        guesses = np.asarray(guess(batch.support), np.float64)
        return guesses, outputs, batch.query.targets, batch.query.mask

    errors, (guesses, outputs, targets, mask) = measure(own_key, independent, keep)
    if guesses.shape != errors.shape or not np.isfinite(guesses).all():
        raise InputError("An error predictor must give one finite number for each support.")
    fitted = partial(fitted_lazily, jax.random.fold_in(own_key, len(errors)), learner, state)
    queries = Queries(outputs[mask], targets[mask], mask.nonzero()[0])
    return Calibration(errors, guesses, guess, likeness, fitted, queries)


def check_forecast(
    key: Array,
    learner: Learner,
    state: PyTree,
    support: Examples,
    forecast: Forecast,
    *,
    loss: Loss = zero_one_loss,
) -> ForecastCheck:
    """Sets a task's own evidence beside its forecast. A task unlike the others may still pass.

    The learner, its state and the loss must be those that were calibrated. Up to 50 examples are
    left out one by one, and more in 50 folds.

    Returns:
        That `own_error`, which is None with one example of each class, and whether the forecast is
            `contradicted`: a one-sided test at 5% puts the error above it.
    """
    from scipy.stats import binom, t

    if forecast._balanced is not None:
        support = support.replace(balanced=forecast._balanced)
    losses = cross_validated_losses(key, learner, loss, state, support)
    if (count := round(float(losses.effective_count()))) < 2:
        return ForecastCheck(None, False)
    mean, values = float(losses.average(losses.inputs)), losses.inputs[losses.mask]
    if np.isin(values, (0, 1)).all():
        chance = binom.sf(round(mean * count) - 1, count, min(forecast.bound, 1))
        return ForecastCheck(mean, bool(chance < _TEST_LEVEL))
    margin = t.isf(_TEST_LEVEL, count - 1) * np.std(values, ddof=1) / math.sqrt(count)
    return ForecastCheck(mean, bool(mean - margin > forecast.bound))


def _no_guess(supports: Examples) -> np.ndarray:
    return np.zeros(len(supports.mask))


def _listed(
    key: Array,
    tasks: Any,
    count: int | None,
    *,
    sizes: Sequence[int] | None,
    class_groups: Mapping[str, str] | None,
) -> tuple[Any, int]:
    if isinstance(tasks, TaskSource):
        if sizes is None:
            if isinstance(tasks.ways, tuple) or isinstance(tasks.shots, tuple):
                raise InputError("This source's tasks vary, so give the new task's class_sizes.")
            sizes = (tasks.shots,) * tasks.ways
        sizes = tuple(map(int, sizes))
        arrays = tasks.pool.members, tasks.inputs, tasks.codes
        groups = None
        if class_groups is not None:
            if lacking := [name for name in tasks.pool.class_names if name not in class_groups]:
                raise InputError(f"class_groups has no group for the class {lacking[0]!r}.")
            groups = np.array([class_groups[name] for name in tasks.pool.class_names])
        episodes = SizedEpisodes.of(
            key, *arrays, sizes=sizes, queries=tasks.queries, count=count, groups=groups
        )
        return episodes, episodes.count
    if sizes is not None or class_groups is not None:
        raise InputError(
            "class_sizes and class_groups are only for a TaskSource. Other tasks are as they are."
        )
    if isinstance(tasks, NaturalTasks):
        return tasks, count or tasks.count
    return tasks, len(tasks.id)
