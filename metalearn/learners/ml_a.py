"""ML-A: LML's objective with one prior for all tasks."""

from typing import Any

import flax.linen as nn
import optax

from metalearn.learners.lml import lml
from metalearn.learners.pac_bayes import PacBayesLearner
from metalearn.learners.priors import global_prior


def ml_a(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    **options: Any,
) -> PacBayesLearner:
    """Learns one global prior mean w, from Theorem 1 of *Localized Meta-Learning*.

    It minimises Σᵢ lossᵢ + α₁·‖w‖² + Σᵢ (α₂/mᵢ)·‖Wᵢ − w‖². The arguments are those of `lml`.
    """
    return lml(model, optimizer, num_tasks=num_tasks, prior_predictor=global_prior(), **options)
