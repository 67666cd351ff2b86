"""ML-A: LML's objective with one prior for all tasks."""

import jax
import optax

from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.learner import DEFAULT_ADAPTATION, Adaptation, PacBayesLearner
from metalearn.learners.pac_bayes.lml import lml
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.learners.pac_bayes.priors import global_prior
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def ml_a(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    hyper_penalty: float = 3e-3,
    task_penalty: float = 1.0,
    objective: Objective | None = None,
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
    """Learns one global prior mean w, from Theorem 1 of *Localized Meta-Learning*.

    It minimises Σᵢ lossᵢ + α₁·‖w‖² + Σᵢ (α₂/mᵢ)·‖Wᵢ − w‖². The arguments are those of `lml`.
    """
    return lml(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=global_prior(),
        hyper_penalty=hyper_penalty,
        task_penalty=task_penalty,
        objective=objective,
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
