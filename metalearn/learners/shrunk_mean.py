"""The closed-form learner of Jose and Simeone's Bernoulli example."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from metalearn.learners.interface import Info
from metalearn.tasks import Examples, PyTree, Task


@dataclass(frozen=True)
class ShrunkMean:
    """Predicts one number for each task, whatever the input: its mean, shrunk toward a learned U.

        W = α·(the mean of the support's targets) + (1 − α)·U

    Targets are `[examples, 1]`. The state is U, and one step on all tasks sets it to the exact
    minimiser of the squared loss: on queries, or on the support of tasks that have none.

    This is the learner of Section 5.1 of Jose and Simeone, *Information-Theoretic Generalization
    Bounds for Meta-Learning and Applications*. Its equation 36 is `adapt`, its equation 38 is
    `step`, and `bounds.bernoulli_analysis` has the exact gap and bounds.

    Attributes:
        alpha: α, the weight of a task's own mean. It is at least 0 and below 1.

    Examples:
        >>> import jax, numpy as np, metalearn
        >>> ones = np.ones((4, 1))
        >>> examples = metalearn.Examples(ones, ones, np.ones(4, bool), num_classes=1)
        >>> learner = metalearn.learners.ShrunkMean(alpha=0.25)
        >>> float(learner.adapt(jax.random.key(0), 0.0, examples))  # With U = 0.
        0.25
    """

    alpha: float

    def __post_init__(self) -> None:
        if not 0 <= self.alpha < 1:
            raise ValueError(f"alpha must be at least 0 and below 1, not {self.alpha}.")

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> Array:
        """U = 0.

        Args:
            key: Unused.
            example_tasks: Unused.
            trunk_params: Unused.
        """
        return jnp.zeros(())

    def step(self, key: Array, state: Array, tasks: Task) -> tuple[Array, Info]:
        """The U that is best for these tasks, and a dict of its mean loss as `objective`.

        Args:
            key: Unused.
            state: Unused, as the earlier U plays no part.
            tasks: All the training tasks, as one batch.
        """
        scored = tasks.support if tasks.query is None else tasks.query
        own = self.alpha * _mean(tasks.support)
        bias = (_mean(scored) - own).mean() / (1 - self.alpha)
        predictions = own + (1 - self.alpha) * bias
        losses = scored.average(jnp.square(predictions[:, None] - _values(scored)))
        return bias, {"objective": losses.mean()}

    def adapt(self, key: Array, state: Array, support: Examples) -> Array:
        """W, for one task.

        Args:
            key: Unused.
            state: U, from `step`.
            support: One task's labelled examples.
        """
        return self.alpha * _mean(support) + (1 - self.alpha) * state

    def predict(self, adapted: Array, inputs: Array) -> Array:
        """W for each input, as `[inputs, 1]`.

        Args:
            adapted: W, from `adapt`.
            inputs: Only their number is read.
        """
        return jnp.full((len(inputs), 1), adapted)


def _mean(examples: Examples) -> Array:
    return examples.average(_values(examples))


def _values(examples: Examples) -> Array:
    return examples.targets.reshape(examples.mask.shape)
