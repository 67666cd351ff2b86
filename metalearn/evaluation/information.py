"""A noisy learner's bounds on its expected gap. None of them is a certificate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn import bounds
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.intervals import Mean
from metalearn.learners import GradientLearner, Learner, NoisyState
from metalearn.learners.gradient_based.base_learners import FineTuning
from metalearn.learners.gradient_based.outer_rules import NoisyRule
from metalearn.learners.interface import zero_support
from metalearn.models.network import measured_part
from metalearn.tasks import Task


@dataclass(frozen=True, kw_only=True)
class GapBound:
    """A bound on |E(test loss − training loss)|, over draws of the training tasks and the noise.

    It says nothing of any one run, nor of tasks from another pool.

    Attributes:
        value: The bound. It is infinite without noise, and for `lemma_4` without clipping.
        kind: `bound` is exact. An `estimate` has measured values in place of expectations.
        standard_error: The value's standard error, if it is an estimate from several runs.
            Otherwise None.
        terms: `environment` and, with joint sets, `within_task`. They add up to the value.
        vacuous: Whether it is no smaller than the range of the loss.
    """

    value: float
    kind: Literal["bound", "estimate"]
    standard_error: float | None
    terms: dict[str, float]
    vacuous: bool


def is_noisy(learner: Learner) -> bool:
    """Whether `metalearn.noisy` wrapped this learner."""
    return isinstance(learner, GradientLearner) and isinstance(learner.outer, NoisyRule)


def gap_bounds(
    learner: Learner,
    state: NoisyState,
    example_tasks: Task,
    *,
    num_tasks: int,
    history: Mapping[str, np.ndarray] | None = None,
    loss_range: float = 1.0,
) -> dict[str, GapBound]:
    """A noisy learner's bounds on its expected *gap*: new tasks' loss less the training tasks'.

    The first weights and the choice of batches must not have depended on the training tasks. The
    values are in float64, and none is a certificate.

    Args:
        learner: A learner that `metalearn.noisy` wrapped.
        state: Its state after training.
        example_tasks: The shapes of a batch of training tasks, with no padding. If they have no
            queries, or the learner ignores them, every bound includes the within-task term.
        num_tasks: N, the distinct tasks that training visited. With a `history`, it is cut to the
            most that the steps can have held.
        history: The steps' info from several runs, as `[runs, steps]`, such as `measure_gap` keeps.
            It is averaged before the logarithm. Without it, the estimates are the state's sums from
            one run.
        loss_range: The width of the interval that the scored loss lies in. 1 suits the 0-1 loss.

    Returns:
        Three entries. `lemma_4` is the bound `bounds.noisy_iterates_bound`. `second_moment` and
            `task_variance` are estimates of two other bounds, from the updates that training made:
            see `bounds.second_moment_information` and `bounds.task_variance_information`.
    """
    if not (isinstance(learner, GradientLearner) and isinstance(rule := learner.outer, NoisyRule)):
        raise InputError("Only a noisy learner has these bounds. Wrap it with metalearn.noisy.")
    if num_tasks < 1 or not 0 < loss_range < math.inf:
        raise InputError("These bounds need a fixed set of at least one task, and a bounded loss.")
    dim, joint = optax.tree.size(state.weights), learner.joint or example_tasks.query is None
    schedules = jax.device_get(jax.vmap(rule.schedules)(jnp.arange(int(state.steps))))
    within = _within_task_information(learner, state, example_tasks) if joint else None
    if history is None:
        history = {}
    elif (steps := history["second_moment"].shape[1]) != state.steps:
        raise InputError(f"The history has {steps} steps, and the state has taken {state.steps}.")
    elif steps:
        num_tasks = min(num_tasks, int(history["task_batch"][0].sum()))

    with reporting_precision():
        shared: dict[str, Any] = {
            "step_sizes": schedules[0],
            "noise_stds": schedules[1],
            "dim": dim,
        }
        variance, within_term = loss_range**2 / 4, {}
        if within is not None:
            samples = example_tasks.support.mask.shape[-1]
            value = bounds.task_mi_bound(
                information=within(), num_samples=samples, variance=variance
            ).total
            within_term = {"within_task": float(value)}

        def environment(information: Any) -> Array:
            return bounds.mi_bound(
                information=information, num_tasks=num_tasks, variance=variance
            ).total

        def finish(
            value: Array, kind: Literal["bound", "estimate"], error: float | None = None
        ) -> GapBound:
            terms = {"environment": float(value), **within_term}
            total = sum(terms.values())
            return GapBound(
                value=total,
                kind=kind,
                standard_error=error,
                terms=terms,
                vacuous=not total < loss_range,
            )

        def estimate(name: str, information: Callable[[Array], Array]) -> GapBound:
            if name not in history:
                return finish(environment(float(state.information[name])), "estimate")
            per_run = np.asarray(history[name], np.float64)
            value, slopes = jax.value_and_grad(lambda mean: environment(information(mean)))(
                per_run.mean(0)
            )
            # The delta method: each run's effect on the value, to first order.
            error = (
                Mean.of(per_run @ np.asarray(slopes)).standard_error if np.isfinite(value) else None
            )
            return finish(value, "estimate", error)

        clipped = bounds.clipped_information(clip_norm=rule.norm_bound, **shared)
        # The state's float32 sum drifts a little over very many steps.
        if float(state.information["lemma_4"]) > (1.001 + 1e-7 * int(state.steps)) * clipped:
            raise InputError(
                "The state was trained with less noise or clipping than this learner has."
            )
        batch = history["task_batch"][0] if history else 0
        return {
            "lemma_4": finish(environment(clipped), "bound"),
            "second_moment": estimate(
                "second_moment",
                lambda mean: bounds.second_moment_information(second_moments=mean, **shared),
            ),
            "task_variance": estimate(
                "task_variance",
                lambda mean: bounds.task_variance_information(
                    variances=mean, task_batch=batch, **shared
                ),
            ),
        }


def _within_task_information(
    learner: GradientLearner, state: NoisyState, example_tasks: Task
) -> Callable[[], Array | float]:
    """Lemma 4's argument, for the inner loop at meta-test. It is finite only if that loop's noise
    covers all that is kept of the support: statistics and stored features get none."""
    base = learner.base
    adapted = jax.eval_shape(learner.adapt, jax.random.key(0), state, zero_support(example_tasks))
    if not isinstance(base, FineTuning) or jax.tree.leaves(measured_part(adapted.statistics)):
        return lambda: math.inf
    return partial(
        bounds.clipped_information,
        clip_norm=base.inner.clip_norm or math.inf,
        step_sizes=base.inner.step_size,
        noise_stds=base.inner.noise_std,
        dim=optax.tree.size(state.weights),
        repeats=base.inner.num_steps(training=False),
    )
