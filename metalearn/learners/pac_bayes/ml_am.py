"""ML-AM: the method of Amit and Meir (2018)."""

import math
from collections.abc import Callable

import jax
import optax

from metalearn import bounds
from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.bound_objectives import bound_objective
from metalearn.learners.pac_bayes.learner import DEFAULT_ADAPTATION, Adaptation, PacBayesLearner
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.learners.pac_bayes.priors import global_prior
from metalearn.models.network import Model
from metalearn.tasks import Breakdown, TaskMap

STARTING_WEIGHT_STD = math.exp(-10 / 2)
"""Log-variances start at −10."""
STARTING_HYPER_STD = 1e-3


def ml_am(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    bound: Callable[..., Breakdown] = bounds.ml_am_mcallester,
    complexity_weight: float = 1.0,
    objective: Objective | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    weight_std: float = STARTING_WEIGHT_STD,
    hyper_std: float = STARTING_HYPER_STD,
    batch_size: int | None = None,
    posterior_optimizer: optax.GradientTransformation | None = None,
    adaptation: Adaptation = DEFAULT_ADAPTATION,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> PacBayesLearner:
    """Learns one global prior, with a mean and a variance for each weight, by minimising a bound.

    Args:
        model: The Flax trunk that each task adapts. None learns a head on frozen features.
        optimizer: Moves the prior and the posteriors.
        num_tasks: n, the number of training tasks. Amit and Meir's bounds need at least 2.
        bound: `bounds.ml_am_mcallester`, `bounds.ml_am_seeger`, or another two-level bound.
        complexity_weight: Multiplies the bound's complexity terms. Tune it on validation classes.
        objective: Replaces the bound and its weight.

    The other arguments are the fields of `metalearn.learners.PacBayesLearner`.
    """
    return PacBayesLearner(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=global_prior(),
        objective=objective or bound_objective(bound, complexity_weight=complexity_weight),
        learn_variances=True,
        loss=loss,
        weight_std=weight_std,
        hyper_std=hyper_std,
        batch_size=batch_size,
        posterior_optimizer=posterior_optimizer,
        adaptation=adaptation,
        transductive=transductive,
        map_tasks=map_tasks,
    )
