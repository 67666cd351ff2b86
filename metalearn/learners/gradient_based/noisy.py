"""Noisy meta-learners, whose expected generalisation gap has an information-theoretic bound."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance, sq_norm
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, PlainRule
from metalearn.learners.gradient_based.maml import fomaml, maml, reptile, toward_adapted_weights
from metalearn.learners.interface import Info
from metalearn.learners.optimizers import clip_to_norm
from metalearn.learners.validity import all_finite, finite_or_zero, is_zero, require
from metalearn.models.network import Model
from metalearn.tasks import PyTree, standard_normal_like

Schedule = float | Callable[[Array], Array]
"""A constant, or a function of the number of steps done, such as Optax's schedules."""


class NoisyState(NamedTuple):
    """A noisy learner's weights, and the information that they may hold of the training tasks.

    Attributes:
        weights: The shared weights after the last step.
        average: The average of the weights so far, if new tasks start from it. Otherwise None.
        information: Running sums in nats, for `bounds.mi_bound`. `theorem_2` and `lemma_4` give
            bounds. `second_moment` and `task_variance` put this one run's values in place of
            expectations, so they give estimates.
        task_batch: The number of tasks in every step so far, or -1 if that has varied.
        centre: The moving average of the noised updates, if a penalty reads it. Otherwise None.
        statistics: Any that the trunk stores, as stock batch norm does. Nothing changes them.
    """

    weights: PyTree
    moments: PyTree
    steps: Array
    average: PyTree
    information: dict[str, Array]
    task_batch: Array
    centre: PyTree = None
    statistics: PyTree = None


def noisy(
    learner: GradientLearner,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: Schedule | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool | Schedule = False,
    penalty: Callable[[PyTree], Array] | None = None,
    centre_rate: float = 0.0,
) -> GradientLearner:
    """Adds clipping and noise to a gradient-based learner, so that its gap has a bound.

    The *gap* is the loss on new tasks less that on the training tasks. Each step becomes

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. The noise limits what the weights U can
    reveal of the training tasks, and that bounds the expected gap. Such a bound is not a
    certificate.

    The learner's optimiser is handed each step once it has its noise, so build the learner with
    `optax.sgd(1.0)` for the equation as it stands. With no noise and no clipping, nothing changes.

    An update that isn't finite counts as zero, and the info's `dropped_tasks` counts those.

    This is equation 43 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. `evaluation.gap_bounds` gives a trained state's bounds, by
    their Theorem 2 and Lemma 4, and `bounds.noise_for_bound` gives the γ that meets one.

    Its state is a `learners.NoisyState`.

    Args:
        learner: The learner whose updates make up G, such as `maml` or `proto` gives. Its
            `map_tasks` must share nothing between tasks.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to, in either of those forms.
            The default of None doesn't clip, and the bounds are then infinite.
        transition: F, a function of the weights alone. By default the identity.
        average: True starts new tasks from the mean of all the Uⱼ, and not from the last. A number
            or a function of the steps done weights that average: it is the newest Uⱼ's share.
            `learners.tail_average` gives one.
        penalty: A differentiable function of a task's own update g, such as λ‖g‖². The task
            descends on its loss plus this. The result is clipped and noised, so the bounds hold.
        centre_rate: Above 0, the penalty is handed g − c, where c is a moving average of the
            earlier noised updates. This is the newest one's share.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> plain = metalearn.maml(None, optax.sgd(1.0))
        >>> learner = metalearn.noisy(plain, noise_std=1.0, clip_norm=1.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(state.information["lemma_4"]), 3)  # In nats, for 6 weights: 3·ln(7/6).
        0.462
    """
    rule = NoisyRule(
        learner.outer.optimizer,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
        centre_rate=centre_rate,
        drift_norm=math.inf if penalty else _reptile_drift(learner),
    )
    return replace(learner, outer=rule, penalty=penalty)


def noisy_maml(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(maml(model, optimizer, ...), ...)`, with the options of both."""
    return _wrapped(maml, model, optimizer, **options)


def noisy_fomaml(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(fomaml(model, optimizer, ...), ...)`, with the options of both."""
    return _wrapped(fomaml, model, optimizer, **options)


def noisy_reptile(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(reptile(model, optimizer, ...), ...)`, with the options of both."""
    return _wrapped(reptile, model, optimizer, **options)


def _wrapped(
    factory: Callable[..., GradientLearner], *first: Any, **options: Any
) -> GradientLearner:
    noise = {x: options.pop(x) for x in inspect.signature(noisy).parameters if x in options}
    return noisy(factory(*first, **options), **noise)


def _reptile_drift(learner: GradientLearner) -> float:
    """Less its inner noise, W − U is a sum of clipped steps if the inner loop is plain SGD."""
    inner = learner.base.fit
    if learner.update is not toward_adapted_weights or not isinstance(inner, InnerLoop):
        return math.inf
    if inner.clip_norm is None or inner.optimizer or inner.project:
        return math.inf
    return inner.clip_norm * inner.step_size * inner.steps


@dataclass(frozen=True, eq=False)
class NoisyRule(PlainRule):
    """The step of `noisy`, which explains these fields.

    The optimiser sees only the step that already has its noise, so it changes no bound.
    `drift_norm` is an L that is known to hold for the updates, less their own noise.
    """

    _: KW_ONLY
    noise_std: Schedule
    step_size: Schedule
    clip_norm: Schedule | None
    transition: Callable[[PyTree], PyTree] | None
    average: bool | Schedule
    centre_rate: float
    drift_norm: Any

    def __post_init__(self) -> None:
        if not callable(noise := self.noise_std):
            require(noise >= 0, f"noise_std can't be negative, and is {noise}.")
        if not (callable(limit := self.clip_norm) or limit is None):
            require(limit > 0, f"clip_norm must be positive or None, not {limit}.")

    def schedules(self, count: Array) -> dict[str, Array]:
        """β, γ and L after `count` steps, by their names in `bounds.clipped_information`."""
        limit = jnp.inf if self.clip_norm is None else _at(self.clip_norm, count)
        return {
            "step_sizes": _at(self.step_size, count),
            "noise_stds": _at(self.noise_std, count),
            "clip_norm": jnp.minimum(limit, self.drift_norm),
        }

    def init(self, weights: PyTree) -> NoisyState:
        if any(leaf.dtype.itemsize < 4 for leaf in jax.tree.leaves(weights)):
            raise ValueError(
                "A noisy learner needs float32 weights: narrower noise isn't Gaussian."
            )
        names = "theorem_2", "lemma_4", "second_moment", "task_variance"
        return NoisyState(
            weights=weights,
            moments=self.optimizer.init(weights),
            steps=jnp.int32(0),
            average=None if self.average is False else weights,
            information=dict.fromkeys(names, jnp.zeros(())),
            task_batch=jnp.int32(0),
            centre=None if is_zero(self.centre_rate) else optax.tree.zeros_like(weights),
        )

    def apply(
        self, key: Array, state: NoisyState, updates: PyTree, losses: Array
    ) -> tuple[NoisyState, Info]:
        limit = None if self.clip_norm is None else _at(self.clip_norm, state.steps)
        dropped = jnp.logical_not(jax.vmap(all_finite)(updates)).sum(dtype=float)
        # If one task could cancel the step, the others' share of it would tell of that task.
        updates = jax.vmap(lambda update: clip_to_norm(finite_or_zero(update), limit))(updates)
        mean = jax.tree.map(lambda leaf: leaf.mean(0), updates)
        beta, gamma = _at(self.step_size, state.steps), _at(self.noise_std, state.steps)
        noise = standard_normal_like(key, mean)
        gradient = jax.tree.map(lambda g, xi: -(beta * g + gamma * xi), mean, noise)
        gradient = optax.tree.cast_like(gradient, state.weights)
        change, moments = self.optimizer.update(gradient, state.moments, state.weights)
        carried = self.transition(state.weights) if self.transition else state.weights
        weights, count = optax.apply_updates(carried, change), state.steps + 1

        average, centre = state.average, state.centre
        if average is not None:
            share = 1 / count if self.average is True else _at(self.average, state.steps)
            average = optax.incremental_update(weights, average, share)
        if centre is not None:
            noised = optax.tree.scale(-1 / jnp.where(beta == 0, jnp.inf, beta), gradient)
            centre = optax.incremental_update(noised, centre, self.centre_rate)

        batch, longest = len(losses), self.schedules(state.steps)["clip_norm"]
        step: dict[str, Any] = {
            "step_sizes": beta,
            "noise_stds": gamma,
            "dim": optax.tree.size(mean),
        }
        second_moment, variance = sq_norm(mean), sq_distance(updates, mean) / max(batch - 1, 1)
        gained = {
            "theorem_2": bounds.clipped_information(clip_norm=longest, task_batch=batch, **step),
            "lemma_4": bounds.clipped_information(clip_norm=longest, **step),
            "second_moment": bounds.second_moment_information(second_moments=second_moment, **step),
            "task_variance": bounds.task_variance_information(
                variances=variance, task_batch=batch, **step
            ),
        }
        stepped = state._replace(
            weights=weights,
            moments=moments,
            steps=count,
            average=optax.tree.cast_like(average, state.average),
            information=optax.tree.add(state.information, gained),
            task_batch=jnp.int32(jnp.where((count == 1) | (state.task_batch == batch), batch, -1)),
            centre=optax.tree.cast_like(centre, state.centre),
        )
        return stepped, {
            "objective": losses.mean(where=jnp.isfinite(losses)),
            "second_moment": second_moment,
            "task_variance": variance,
            "task_batch": jnp.float32(batch),
            "dropped_tasks": dropped,
        }

    def output(self, state: NoisyState) -> PyTree:
        return state.weights if state.average is None else state.average


def _at(schedule: Schedule, count: Array) -> Array:
    return jnp.asarray(schedule(count) if callable(schedule) else schedule, float)


def tail_average(start: int) -> Schedule:
    """The `average` that gives the mean of a noisy learner's weights after `start` steps."""
    return lambda count: 1 / jnp.maximum(count + 1 - start, 1)


def sgld_noise(step_size: Schedule) -> Schedule:
    """The `noise_std` of stochastic gradient Langevin dynamics (SGLD): γⱼ = √βⱼ."""
    return lambda count: jnp.sqrt(_at(step_size, count))
