"""The closed-form learner of Jose and Simeone's Bernoulli example."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from metalearn.learners.interface import Info
from metalearn.tasks import Examples, PyTree, Task


@dataclass(frozen=True)
class ShrunkMean:
    """Predicts W = α·(the mean of the support's targets) + (1 − α)·U, whatever the input.

    Targets are [examples, 1]. The state is U, and one step on all tasks sets it to the exact
    minimiser of the squared loss: on queries, or on the support of tasks that have none.
    """

    alpha: float

    def __post_init__(self) -> None:
        if not 0 <= self.alpha < 1:
            raise ValueError(f"alpha must be at least 0 and below 1, not {self.alpha}.")

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> Array:
        """U = 0."""
        return jnp.zeros(())

    def step(self, key: Array, state: Array, tasks: Task) -> tuple[Array, Info]:
        """Equation 38."""
        scored = tasks.support if tasks.query is None else tasks.query
        own = self.alpha * _mean(tasks.support)
        bias = (_mean(scored) - own).mean() / (1 - self.alpha)
        predictions = own + (1 - self.alpha) * bias
        losses = scored.average(jnp.square(predictions[:, None] - _values(scored)))
        return bias, {"objective": losses.mean()}

    def adapt(self, key: Array, state: Array, support: Examples) -> Array:
        """Equation 36."""
        return self.alpha * _mean(support) + (1 - self.alpha) * state

    def predict(self, adapted: Array, inputs: Array) -> Array:
        """W, for each input."""
        return jnp.full((len(inputs), 1), adapted)


def _mean(examples: Examples) -> Array:
    return examples.average(_values(examples))


def _values(examples: Examples) -> Array:
    return examples.targets.reshape(examples.mask.shape)
