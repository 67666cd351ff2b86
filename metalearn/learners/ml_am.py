"""ML-AM: the method of Amit and Meir (2018)."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import optax

from metalearn import bounds
from metalearn.learners.bound_objectives import bound_objective
from metalearn.learners.objectives import Objective
from metalearn.learners.pac_bayes import PacBayesLearner
from metalearn.learners.priors import global_prior
from metalearn.tasks import Breakdown

STARTING_NOISE: dict[str, Any] = {"weight_std": math.exp(-10 / 2), "hyper_std": 1e-3}
"""Log-variances start at −10."""


def ml_am(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    bound: Callable[..., Breakdown] = bounds.ml_am_mcallester,
    complexity_weight: float = 1.0,
    objective: Objective | None = None,
    **options: Any,
) -> PacBayesLearner:
    """Learns one global prior, with a mean and a variance for each weight, by minimising a bound.

    Args:
        model: The Flax trunk that each task adapts. None learns a head on frozen features.
        optimizer: Moves the prior and the posteriors.
        num_tasks: n, the number of training tasks. Amit and Meir's bounds need at least 2.
        bound: `bounds.ml_am_mcallester`, `bounds.ml_am_seeger`, or another two-level bound.
        complexity_weight: Multiplies the bound's complexity terms. Tune it on validation classes.
        objective: Replaces the bound and its weight.
        **options: Any other field of `metalearn.learners.PacBayesLearner`.
    """
    return PacBayesLearner(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=global_prior(),
        objective=objective or bound_objective(bound, complexity_weight=complexity_weight),
        learn_variances=True,
        **STARTING_NOISE | options,
    )
