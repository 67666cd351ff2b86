"""How a batch of per-task updates moves the shared weights: plainly, or with noise."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance, sq_norm
from metalearn.learners.interface import Info
from metalearn.learners.optimizers import clip_to_norm, descend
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
    """The shared weights and their optimiser's state."""

    weights: PyTree
    moments: PyTree


@dataclass(frozen=True, eq=False)
class PlainRule:
    """Hands the mean update, negated, to an optimiser."""

    optimizer: optax.GradientTransformation

    def init(self, weights: PyTree) -> PlainState:
        return PlainState(weights, self.optimizer.init(weights))

    def apply(self, key: Array, state: PlainState, updates: PyTree) -> tuple[PlainState, Info]:
        gradient = jax.tree.map(lambda leaf: -leaf.mean(0), updates)
        weights, moments = descend(self.optimizer, gradient, state.weights, state.moments)
        return PlainState(weights, moments), {}

    def output(self, state: PlainState) -> PyTree:
        return state.weights


class NoisyState(NamedTuple):
    """A noisy learner's weights, and the information that they may hold of the training tasks.

    Attributes:
        weights: The shared weights after the last step.
        moments: The optimiser's state.
        steps: The steps done.
        average: The mean of the weights over all steps, if new tasks start from it. Otherwise None.
        information: Running sums in nats, for `bounds.mi_bound`. `lemma_4` is an upper bound on the
            information. `second_moment` and `task_variance` put this one run's values in place of
            expectations, so they are estimates.
    """

    weights: PyTree
    moments: PyTree
    steps: Array
    average: PyTree
    information: dict[str, Array]


@dataclass(frozen=True, eq=False)
class NoisyRule:
    """Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I): equation 43 of Jose and Simeone.

    G is the mean of the tasks' updates, each clipped first. The optimiser sees only the step that
    already has its noise, negated like a gradient, so it changes no bound. With `optax.sgd(1.0)`
    this is the equation itself.

    Attributes:
        optimizer: Moves the weights.
        noise_std: γ. With none, the information is infinite.
        step_size: β.
        clip_norm: L, the longest that a task's update may be. Lemma 4 needs it.
        transition: F; by default the identity. It may not read any task.
        average: Whether new tasks start from the mean of the iterates, and not from the last.
        drift_norm: An L that is known to hold for the updates less their own noise.
    """

    optimizer: optax.GradientTransformation
    _: KW_ONLY
    noise_std: Schedule
    step_size: Schedule = 1.0
    clip_norm: float | None = None
    transition: Callable[[PyTree], PyTree] | None = None
    average: bool = False
    drift_norm: float | None = None

    def __post_init__(self) -> None:
        if not (callable(self.noise_std) or self.noise_std >= 0):
            raise ValueError(f"noise_std can't be negative, and is {self.noise_std}.")
        if not (self.clip_norm is None or self.clip_norm > 0):
            raise ValueError(f"clip_norm must be positive or None, not {self.clip_norm}.")

    @property
    def norm_bound(self) -> float:
        """Lemma 4's L."""
        return min(
            norm for norm in (self.clip_norm, self.drift_norm, float("inf")) if norm is not None
        )

    def schedules(self, count: Array) -> tuple[Array, Array]:
        """β and γ after `count` steps."""
        beta, gamma = (x(count) if callable(x) else x for x in (self.step_size, self.noise_std))
        return jnp.asarray(beta, float), jnp.asarray(gamma, float)

    def init(self, weights: PyTree) -> NoisyState:
        sums = dict.fromkeys(("lemma_4", "second_moment", "task_variance"), jnp.zeros(()))
        average = weights if self.average else None
        return NoisyState(weights, self.optimizer.init(weights), jnp.int32(0), average, sums)

    def apply(self, key: Array, state: NoisyState, updates: PyTree) -> tuple[NoisyState, Info]:
        updates = jax.vmap(lambda update: clip_to_norm(update, self.clip_norm))(updates)
        mean = jax.tree.map(lambda leaf: leaf.mean(0), updates)
        beta, gamma = self.schedules(state.steps)
        noise = standard_normal_like(key, mean)
        gradient = jax.tree.map(lambda g, xi: -(beta * g + gamma * xi).astype(g.dtype), mean, noise)
        change, moments = self.optimizer.update(gradient, state.moments, state.weights)
        carried = self.transition(state.weights) if self.transition else state.weights
        weights, count = optax.apply_updates(carried, change), state.steps + 1
        average = (
            optax.incremental_update(weights, state.average, 1 / count) if self.average else None
        )

        batch, dim = len(jax.tree.leaves(updates)[0]), optax.tree.size(mean)
        second_moment, variance = sq_norm(mean), sq_distance(updates, mean) / max(batch - 1, 1)
        step = {"step_sizes": beta, "noise_stds": gamma, "dim": dim}
        gained = {
            "lemma_4": bounds.clipped_information(clip_norm=self.norm_bound, **step),
            "second_moment": bounds.second_moment_information(second_moments=second_moment, **step),
            "task_variance": bounds.task_variance_information(
                variances=variance, task_batch=batch, **step
            ),
        }
        information = optax.tree.add(state.information, gained)
        info = {
            "second_moment": second_moment,
            "task_variance": variance,
            "task_batch": jnp.float32(batch),
        }
        return NoisyState(weights, moments, count, average, information), info

    def output(self, state: NoisyState) -> PyTree:
        return state.average if self.average else state.weights


def sgld_noise(step_size: Schedule) -> Schedule:
    """The noise of stochastic gradient Langevin dynamics (SGLD): γⱼ = √βⱼ.

    Args:
        step_size: β: a number, or a function of the steps done.

    Returns:
        A schedule to give a noisy learner as its `noise_std`.
    """
    return lambda count: jnp.sqrt(step_size(count) if callable(step_size) else step_size)
