"""The baseline with no meta-learning."""

import jax
import optax
from jax import Array

from metalearn.learners.interface import Info, Loss
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    Adaptation,
    PacBayesLearner,
    PacBayesState,
)
from metalearn.learners.pac_bayes.objectives import penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, zero_prior
from metalearn.models.network import Model
from metalearn.tasks import Task, TaskMap


class _Scratch(PacBayesLearner):
    stores_posteriors = False

    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """Changes nothing, as there is nothing to meta-learn."""
        return state, {}


def scratch(
    model: Model,
    *,
    task_penalty: float = 0.35,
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
    """Learns each task alone, from a head of zeros and the trunk that `init` was given.

    `adapt` minimises loss + (α₂/m)·‖W − prior‖², as LML's does, and `step` changes nothing.

    Args:
        model: The Flax trunk that each task adapts. None learns a head on frozen features.
        task_penalty: α₂.
        prior_predictor: Replaces the zero head, for instance with `nearest_mean_prior()`.

    The other arguments are the fields of `metalearn.learners.PacBayesLearner`.
    """
    return _Scratch(
        model,
        optax.set_to_zero(),
        num_tasks=None,
        prior_predictor=prior_predictor or zero_prior(),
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
