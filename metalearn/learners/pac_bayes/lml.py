"""Localized Meta-Learning."""

import jax
import optax

from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.learner import DEFAULT_ADAPTATION, Adaptation, PacBayesLearner
from metalearn.learners.pac_bayes.objectives import Objective, penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, lcc_prior
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def lml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    hyper_penalty: float = 3e-3,
    task_penalty: float = 1.0,
    prior_predictor: PriorPredictor | None = None,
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
    """Learns to predict each task's prior from that task's own examples.

    It minimises Σᵢ lossᵢ + α₁·‖V‖² + Σᵢ (α₂/mᵢ)·‖Wᵢ − Gᵢ·V‖² over V and each task's posterior mean
    Wᵢ, where Gᵢ holds the task's mean code for each class. See Algorithm 1 of *Localized
    Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*.

    Args:
        model: The Flax trunk that each task adapts. None learns a head on frozen features.
        optimizer: Moves V and the posteriors.
        num_tasks: n, the number of training tasks. Their ids run from 0 to n − 1.
        hyper_penalty: α₁.
        task_penalty: α₂.
        prior_predictor: Replaces G·V, which needs `Examples.codes`.
        objective: Replaces the objective above, and so both penalties.

    The other arguments are the fields of `metalearn.learners.PacBayesLearner`.
    """
    return PacBayesLearner(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=prior_predictor or lcc_prior(),
        objective=objective
        or penalised_loss(task_penalty=task_penalty, hyper_penalty=hyper_penalty),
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
