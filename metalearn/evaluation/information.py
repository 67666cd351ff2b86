"""A noisy learner's bounds on its expected gap. None of them is a certificate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
from metalearn.learners import GradientLearner, InnerLoop, Learner, NoisyState
from metalearn.learners.gradient_based.noisy import NoisyRule
from metalearn.learners.interface import zero_support
from metalearn.models.network import measured_part, mixes_examples
from metalearn.tasks import Task


@dataclass(frozen=True, kw_only=True)
class GapBound:
    """A bound on |E(test loss − training loss)|, over draws of the training tasks and the noise.

    It says nothing of any one run, nor of tasks from another pool.

    Attributes:
        value: The bound. It is infinite without noise. A `bound` also needs clipping.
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
    num_samples: float | None = None,
) -> dict[str, GapBound]:
    """A noisy learner's bounds on its expected *gap*: new tasks' loss less the training tasks'.

    The first weights and the choice of batches must not have depended on the training tasks, and
    each step needs a key of its own. The values are in float64, and none is a certificate.

    Args:
        learner: A learner that `metalearn.noisy` wrapped.
        example_tasks: Tasks like those of training. If they have no queries, or the learner ignores
            them, every bound includes the within-task term. Otherwise only their shapes are read.
        num_tasks: N, the distinct tasks that training visited. Given a `history`, or steps of one
            size, it is cut to the most that they can have held.
        history: The steps' info from several runs, as `[runs, steps]`, such as `measure_gap` keeps.
            It is averaged before the logarithm. Without it, the estimates are the state's sums from
            one run.
        loss_range: The width of the interval that the scored loss lies in. 1 suits the 0-1 loss.
        num_samples: For the within-task term: the least `effective_count` that a task can have. By
            default it is the least of the `example_tasks`, so those must include the smallest.

    Returns:
        Four entries. `theorem_2` and `lemma_4` are the two forms of `bounds.noisy_iterates_bound`.
            Both are fixed in advance, so the lower one holds. `second_moment` and `task_variance`
            are estimates, from the updates that training made: see
            `bounds.second_moment_information` and `bounds.task_variance_information`.
    """
    if not (isinstance(learner, GradientLearner) and isinstance(rule := learner.outer, NoisyRule)):
        raise InputError("Only a noisy learner has these bounds. Wrap it with metalearn.noisy.")
    if num_tasks < 1 or not 0 < loss_range < math.inf:
        raise InputError("These bounds need a fixed set of at least one task, and a bounded loss.")
    steps, batch, history = int(state.steps), int(state.task_batch), history or {}
    if history and (length := history["second_moment"].shape[1]) != steps:
        raise InputError(f"The history has {length} steps, and the state has taken {steps}.")
    if steps and (history or batch > 0):
        places = history["task_batch"][0].sum() if history else steps * batch
        num_tasks = min(num_tasks, int(places))
    variance, lemma_1, lowest_within = loss_range**2 / 4, {}, {}
    if learner.joint or example_tasks.query is None:
        terms = _within_task_terms(learner, state, example_tasks, num_samples, variance)
        lemma_1, lowest_within = {"within_task": terms[0]}, {"within_task": min(terms)}

    with reporting_precision():
        schedules = jax.vmap(rule.schedules)(jnp.arange(steps))
        longest = schedules.pop("clip_norm")
        shared: dict[str, Any] = {**schedules, "dim": optax.tree.size(state.weights)}

        def environment(information: Any) -> Array:
            return bounds.mi_bound(
                information=information, num_tasks=num_tasks, variance=variance
            ).total

        def finish(
            value: Array,
            kind: Literal["bound", "estimate"],
            error: float | None = None,
            within: dict[str, float] = lowest_within,
        ) -> GapBound:
            terms = {"environment": float(value), **within}
            total = sum(terms.values())
            vacuous = not total < loss_range
            return GapBound(
                value=total, kind=kind, standard_error=error, terms=terms, vacuous=vacuous
            )

        def estimate(name: str, information: Callable[[Array], Array]) -> GapBound:
            if name not in history:
                return finish(environment(float(state.information[name])), "estimate")
            per_run = np.asarray(history[name], np.float64)
            with_slopes = jax.value_and_grad(lambda mean: environment(information(mean)))
            value, slopes = with_slopes(per_run.mean(0))
            if not np.isfinite(value):
                return finish(value, "estimate")
            # The delta method: each run's effect on the value, to first order.
            return finish(value, "estimate", Mean.of(per_run @ np.asarray(slopes)).standard_error)

        drift = 1.001 + 1e-7 * steps  # Of the state's float32 sums, at most.
        lemma_4 = bounds.clipped_information(clip_norm=longest, **shared)
        theorem_2: Any = drift * float(state.information["theorem_2"])
        if batch > 0:
            theorem_2 = bounds.clipped_information(clip_norm=longest, task_batch=batch, **shared)
        for name, allowed in {"lemma_4": lemma_4, "theorem_2": theorem_2}.items():
            if not float(state.information[name]) <= drift * allowed:
                raise InputError(
                    "The state was trained with less noise or clipping than this learner has."
                )
        batches = history["task_batch"][0] if history else 0
        return {
            "theorem_2": finish(environment(theorem_2), "bound"),
            "lemma_4": finish(environment(lemma_4), "bound", within=lemma_1),
            "second_moment": estimate(
                "second_moment",
                lambda mean: bounds.second_moment_information(second_moments=mean, **shared),
            ),
            "task_variance": estimate(
                "task_variance",
                lambda mean: bounds.task_variance_information(
                    variances=mean, task_batch=batches, **shared
                ),
            ),
        }


def _within_task_terms(
    learner: GradientLearner, state: NoisyState, tasks: Task, samples: float | None, variance: float
) -> list[float]:
    """Lemma 1's term for the inner loop at meta-test, and then Lemma 2's if that holds.

    They are finite only if that loop's noise covers all that is kept of the support: statistics and
    stored features get none. The examples must be independent, and be scored one by one.
    """
    inner, support = learner.base.fit, tasks.support
    adapted = jax.eval_shape(learner.adapt, jax.random.key(0), state, zero_support(tasks))
    keeps_statistics = jax.tree.leaves(measured_part(adapted.statistics))
    if not isinstance(inner, InnerLoop) or keeps_statistics or support.groups is not None:
        return [math.inf]
    is_real = not isinstance(support.inputs, jax.ShapeDtypeStruct)
    trunk = learner.base.model, state.weights["trunk"], state.statistics
    if is_real and learner.base.model and mixes_examples(*trunk, np.asarray(support.inputs)[0]):
        return [math.inf]
    if samples is None:
        if not is_real:
            raise InputError(
                "With joint sets the bound counts a task's real examples, which shapes don't "
                "tell. Give real example_tasks, or num_samples."
            )
        samples = float(support.effective_count().min())
    if samples < 1:
        return [math.inf]
    # In a balanced loss, an example's weight depends on the others' labels.
    batches = [1, samples] if inner.clip_examples and not support.balanced else [1]
    with reporting_precision():
        informations = (
            bounds.clipped_information(
                clip_norm=inner.clip_norm or math.inf,
                step_sizes=inner.step_size,
                noise_stds=inner.noise_std,
                dim=optax.tree.size(state.weights),
                repeats=inner.num_steps(training=False),
                task_batch=batch,
            )
            for batch in batches
        )
        return [
            float(bounds.task_mi_bound(information=x, num_samples=samples, variance=variance).total)
            for x in informations
        ]
