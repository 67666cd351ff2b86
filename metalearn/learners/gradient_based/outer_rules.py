"""How a batch of per-task updates moves the shared weights: plainly, or with noise."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance, sq_norm
from metalearn.learners.interface import Info
from metalearn.learners.optimizers import clip_to_norm, descend
from metalearn.learners.validity import all_finite, finite_or_zero, is_zero, require
from metalearn.tasks import PyTree, standard_normal_like

Schedule = float | Callable[[Array], Array]
"""A constant, or a function of the number of steps done, such as Optax's schedules."""


class OuterRule(Protocol):
    """Owns a gradient-based learner's whole state, whose `weights` are the iterate."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Turns a gradient into a change of the weights."""

    def init(self, weights: PyTree) -> PyTree:
        """The first state."""

    def apply(self, key: Array, state: PyTree, updates: PyTree) -> tuple[PyTree, Info]:
        """One step. `updates` holds each task's descent direction, along a leading axis."""

    def output(self, state: PyTree) -> PyTree:
        """The weights that new tasks start from."""


class PlainState(NamedTuple):
    """The shared weights, their optimiser's state, and any statistics that the trunk stores."""

    weights: PyTree
    moments: PyTree
    statistics: PyTree = None


@dataclass(frozen=True, eq=False)
class PlainRule:
    """Hands the mean update, negated, to an optimiser."""

    optimizer: optax.GradientTransformation

    def init(self, weights: PyTree) -> PlainState:
        return PlainState(weights, self.optimizer.init(weights))

    def apply(self, key: Array, state: PlainState, updates: PyTree) -> tuple[PlainState, Info]:
        gradient = jax.tree.map(lambda leaf: -leaf.mean(0), updates)
        weights, moments = descend(self.optimizer, gradient, state.weights, state.moments)
        return state._replace(weights=weights, moments=moments), {}

    def output(self, state: PlainState) -> PyTree:
        return state.weights


class NoisyState(NamedTuple):
    """A noisy learner's weights, and the information that they may hold of the training tasks.

    Attributes:
        weights: The shared weights after the last step.
        moments: The optimiser's state.
        steps: The steps done.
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


@dataclass(frozen=True, eq=False)
class NoisyRule:
    """Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I): equation 43 of Jose and Simeone.

    G is the mean of the tasks' updates, each clipped first. The optimiser sees only the step that
    already has its noise, negated like a gradient, so it changes no bound. With `optax.sgd(1.0)`
    this is the equation itself.

    `metalearn.noisy` explains its fields. `drift_norm` is an L that is known to hold for the
    updates, less their own noise.
    """

    optimizer: optax.GradientTransformation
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

    def apply(self, key: Array, state: NoisyState, updates: PyTree) -> tuple[NoisyState, Info]:
        limit = None if self.clip_norm is None else _at(self.clip_norm, state.steps)
        dropped = jnp.logical_not(jax.vmap(all_finite)(updates)).sum(dtype=float)
        # If one task could cancel the step, the others' share of it would tell of that task.
        updates = jax.vmap(lambda update: clip_to_norm(finite_or_zero(update), limit))(updates)
        mean = jax.tree.map(lambda leaf: leaf.mean(0), updates)
        step = self.schedules(state.steps)
        beta, gamma, longest = step["step_sizes"], step["noise_stds"], step.pop("clip_norm")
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

        batch, step["dim"] = len(jax.tree.leaves(updates)[0]), optax.tree.size(mean)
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
        info = {"second_moment": second_moment, "task_variance": variance}
        return stepped, info | {"task_batch": jnp.float32(batch), "dropped_tasks": dropped}

    def output(self, state: NoisyState) -> PyTree:
        return state.weights if state.average is None else state.average


def _at(schedule: Schedule, count: Array) -> Array:
    return jnp.asarray(schedule(count) if callable(schedule) else schedule, float)


def tail_average(start: int) -> Schedule:
    """The `average` of a noisy learner whose output is the mean of its later weights.

    Args:
        start: The number of steps whose weights are left out.
    """
    return lambda count: 1 / jnp.maximum(count + 1 - start, 1)


def sgld_noise(step_size: Schedule) -> Schedule:
    """The noise of stochastic gradient Langevin dynamics (SGLD): γⱼ = √βⱼ.

    Args:
        step_size: β: a number, or a function of the steps done.

    Returns:
        A schedule to give a noisy learner as its `noise_std`.
    """
    return lambda count: jnp.sqrt(_at(step_size, count))
