"""LML's prior predictor, trained on held-out queries. This is our own variant of the paper's."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.interface import Info, Loss, mean_loss
from metalearn.learners.optimizers import descend
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    Adaptation,
    PacBayesLearner,
    PacBayesState,
    Parameters,
)
from metalearn.learners.pac_bayes.objectives import penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, lcc_prior
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.tasks import Task, TaskMap, placed


class _QueryTrained(PacBayesLearner):
    stores_posteriors = False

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
    learn_variances: bool = False,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    weight_std: float = 0.01,
    hyper_std: float = 0.01,
    batch_size: int | None = None,
    posterior_optimizer: optax.GradientTransformation | None = None,
    adaptation: Adaptation = DEFAULT_ADAPTATION,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> PacBayesLearner:
    """Learns to predict, from a task's support, a head that does well on its queries.

    Algorithm 1 pulls the prior toward a fit of the very examples that it was predicted from, so it
    never learns to discount their noise. This does. It reads frozen features and stores no
    posteriors, so it takes fresh episodes. `adapt` and `certify` are as for `lml`, but the training
    queries too are seen inputs. Give `certify_environment` a batch of tasks, and not a source.

    Args:
        optimizer: Moves the predictor's parameters.
        task_penalty: α₂, on a new task.
        prior_predictor: By default `lcc_prior(class_means=True)`.

    The other arguments are the fields of `metalearn.learners.PacBayesLearner`. They add no
    noise to training.
    """
    return _QueryTrained(
        None,
        optimizer,
        num_tasks=None,
        prior_predictor=prior_predictor or lcc_prior(class_means=True),
        objective=penalised_loss(task_penalty=task_penalty),
        learn_variances=learn_variances,
        loss=loss,
        weight_std=weight_std,
        hyper_std=hyper_std,
        batch_size=batch_size,
        posterior_optimizer=posterior_optimizer,
        adaptation=adaptation,
        transductive=transductive,
        map_tasks=map_tasks,
    )
