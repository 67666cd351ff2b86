"""Localized Meta-Learning."""

from typing import Any

import flax.linen as nn
import optax

from metalearn.learners.objectives import Objective, penalised_loss
from metalearn.learners.pac_bayes import PacBayesLearner
from metalearn.learners.priors import PriorPredictor, lcc_prior


def lml(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    hyper_penalty: float = 3e-3,
    task_penalty: float = 1.0,
    prior_predictor: PriorPredictor | None = None,
    objective: Objective | None = None,
    **options: Any,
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
        **options: Any other field of `metalearn.learners.PacBayesLearner`.
    """
    return PacBayesLearner(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=prior_predictor or lcc_prior(),
        objective=objective
        or penalised_loss(task_penalty=task_penalty, hyper_penalty=hyper_penalty),
        **options,
    )
