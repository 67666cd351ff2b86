"""LML's prior predictor, trained on held-out queries. This is our own variant of the paper's."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.interface import Info, mean_loss
from metalearn.learners.optimizers import descend
from metalearn.learners.pac_bayes.learner import (
    PacBayesLearner,
    PacBayesState,
    Parameters,
)
from metalearn.learners.pac_bayes.objectives import penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, lcc_prior
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.tasks import Task, placed


class _QueryTrained(PacBayesLearner):
    @on_any_mesh
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """One step on the loss of each task's prior, on that task's queries."""
        valid = check_ids(jnp.asarray(tasks.id))
        valid &= check_labels(tasks.support) & check_labels(tasks.query)

        def query_loss(shared: Parameters, task: Task) -> Array:
            if task.query is None:
                raise ValueError("This learner trains on queries, and these tasks have none.")
            prior = self._predicted_prior(None, shared, task.support.zero_padding())
            query = task.query.zero_padding()
            return mean_loss(self.loss, self.predict(prior, query.inputs), query)

        per_task = self.map_tasks(Partial(jax.value_and_grad(query_loss), state.shared))(tasks)
        loss, gradient = jax.tree.map(lambda leaf: leaf.mean(0), per_task)
        valid &= all_finite(gradient)
        old = state.shared, state.shared_moments
        shared, moments = optax.tree.where(valid, descend(self.optimizer, gradient, *old), old)
        stepped = state._replace(shared=shared, shared_moments=moments)
        return placed(self.map_tasks, (stepped, flagged({"objective": loss}, valid)))


def query_trained_lml(
    optimizer: optax.GradientTransformation,
    *,
    task_penalty: float = 10.0,
    prior_predictor: PriorPredictor | None = None,
    **options: Any,
) -> PacBayesLearner:
    """A variant of `lml` that learns to predict, from a task's support, a head for its queries.

    Training minimises the mean over tasks of

        loss on the queries, of the head that the prior predictor makes from the support

    Algorithm 1 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global
    Prior* pulls the prior toward a fit of the very examples that it was predicted from, so it never
    learns to discount their noise. This variant, which is this project's own, does. The predictor
    is that paper's equation 7, in `lcc_prior`.

    It reads frozen features and stores no posteriors, so it can take fresh episodes. `adapt` and
    `certify` are as for `lml`, but the training queries too count as seen inputs. Give
    `certify_environment` a batch of tasks, and not a source.

    Args:
        optimizer: The Optax optimiser that moves the predictor's parameters.
        task_penalty: α₂, the price of a new task's distance from its prior. The command line
            differs: its `--adapt-penalty` is 3 by default.
        prior_predictor: By default `lcc_prior(class_means=True)`. The command line adds the class
            means only with `--class-means`.
        **options: Any other field of `learners.PacBayesLearner`. Training adds no noise.
    """
    return _QueryTrained(
        None,
        optimizer,
        num_tasks=None,
        prior_predictor=prior_predictor or lcc_prior(class_means=True),
        objective=penalised_loss(task_penalty=task_penalty),
        **options,
    )
