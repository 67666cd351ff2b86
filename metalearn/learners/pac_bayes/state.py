"""What a PAC-Bayes learner keeps between steps."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from metalearn.tasks import PyTree, TaskCount


class Parameters(NamedTuple):
    """What an optimiser moves: means, and log-variances where those are learned.

    Both are `{"trunk": ..., "head": ...}`. In the shared parameters, the mean's `"head"` holds the
    prior predictor's parameters.
    """

    mean: PyTree
    log_variance: PyTree = None


class PacBayesState(NamedTuple):
    """The meta-learned parameters of a `PacBayesLearner`, and what training needs to go on.

    A learner that stores no posteriors has None for them, their moments and their number. On
    several devices their rows are split up, and spare ones make the shares equal.

    Attributes:
        centre: Where the shared parameters started, which is the mean of their own prior, the
            *hyperprior*.
        shared: What is meta-learned. `shared.mean["head"]` holds the prior predictor's parameters,
            such as LML's V, and `shared.mean["trunk"]` the prior mean of the trunk.
        shared_moments: The optimiser's state for `shared`.
        posteriors: Each training task's posterior, with one row for each task.
        posterior_moments: The optimiser's state for each of those.
        num_tasks: The number of training tasks, in its `value`.
        statistics: What the trunk stores, as stock batch norm does, or None. Nothing changes them.
    """

    centre: Parameters
    shared: Parameters
    shared_moments: PyTree
    posteriors: PyTree
    posterior_moments: PyTree
    num_tasks: TaskCount | None
    statistics: PyTree = None

    def map_task_rows(self, function: Callable[[Any, int, int], Any]) -> Self:
        """This state, with a function applied to each array that has a row for each training task.

        Args:
            function: From such an array, the number of tasks and their axis, to its replacement.
        """
        if (count := self.num_tasks) is None or not jax.tree.leaves(self.posteriors):
            return self
        axis = self.posteriors.mean["head"].ndim - 3  # Any before it are a vmap's, as over seeds.
        posteriors, moments = jax.tree.map(
            lambda leaf: function(leaf, count.value, axis),
            (self.posteriors, self.posterior_moments),
        )
        return self._replace(posteriors=posteriors, posterior_moments=moments)

    def recentred(self) -> Self:
        """This state with its hyperprior centred on what it has learned so far."""
        return self._replace(centre=jax.tree.map(jnp.copy, self.shared))
