"""ML-AM: the method of Amit and Meir (2018)."""

import math
from collections.abc import Callable

import jax
import optax

from metalearn import bounds
from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.bound_objectives import bound_objective
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    NOMINAL_TASKS,
    Adaptation,
    PacBayesLearner,
)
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
    num_tasks: int | None,
    nominal_tasks: int = NOMINAL_TASKS,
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
    """ML-AM: learns one prior, with a mean and a variance for each weight, by minimising a bound.

    Each task has a Gaussian *posterior* over its weights, and all share one Gaussian *prior*. KLᵢ
    is the divergence of task i's posterior from the prior, and H that of the shared parameters from
    their own wide prior. With w = `complexity_weight`, training minimises

        meanᵢ (lossᵢ + w·√((H + KLᵢ + ln(2n·mᵢ/δ))/(2(mᵢ − 1)))) + w·√((H + ln(2n/δ))/(2(n − 1)))

    where task i has mᵢ examples and δ = 0.1. That is an objective, and not a certificate. Every
    task must have the same number of classes.

    This is the method of Amit and Meir (2018), a baseline in *Localized Meta-Learning: A PAC-Bayes
    Analysis for Meta-Learning Beyond Global Prior*. The formula is in `bounds.ml_am_mcallester`,
    and `learners.bound_objective` makes it an objective.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A posterior is stored for each, so their ids
            must run from 0 to n − 1. These bounds need at least 2. None takes fresh tasks.
        nominal_tasks: The n that the objective reads if `num_tasks` is None.
        bound: `bounds.ml_am_mcallester`, `bounds.ml_am_seeger`, or another two-level bound.
        complexity_weight: Multiplies the bound's complexity terms. Tune it on validation classes.
            At the default of 1 the objective is the formula as published; the command line's
            default is 3.
        objective: Replaces the bound and its weight.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        weight_std: Where each weight's standard deviation starts, in priors and posteriors. The
            default is a log-variance of −10.
        hyper_std: The standard deviation of the noise on the prior's own parameters.
        batch_size: How many of a task's examples its loss is estimated on at each step. None takes
            all.
        posterior_optimizer: Moves each training task's stored posterior; by default `optimizer`. A
            schedule in it counts only the steps that held that task.
        adaptation: How a new task is learned: its steps, optimiser and objective.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner with `init`, `step`, `adapt` and `predict`. It also gives a task's `prior`, and
            `metalearn.certify` takes it.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> supports = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), examples)
        >>> tasks = metalearn.Task(np.arange(2), supports)  # A batch of two.
        >>> learner = metalearn.ml_am(None, optax.adam(0.1), num_tasks=2, complexity_weight=3.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(info["loss"]), 1)  # It starts from guessing: ln 2.
        0.7
    """
    return PacBayesLearner(
        model,
        optimizer,
        num_tasks=num_tasks,
        nominal_tasks=nominal_tasks,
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
