"""ML-PL: the method of Pentina and Lampert (2014)."""

import jax
import optax

from metalearn import bounds
from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    NOMINAL_TASKS,
    Adaptation,
    PacBayesLearner,
)
from metalearn.learners.pac_bayes.ml_am import STARTING_HYPER_STD, STARTING_WEIGHT_STD, ml_am
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def ml_pl(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    nominal_tasks: int = NOMINAL_TASKS,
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
    """ML-PL: learns one prior, with a mean and a variance for each weight, by minimising a bound.

    Each task has a Gaussian *posterior* over its weights, and all share one Gaussian *prior*. KLᵢ
    is the divergence of task i's posterior from the prior, and H that of the shared parameters from
    their own wide prior. With w = `complexity_weight`, training minimises

        mean(losses) + w·((H + ΣKLᵢ + ln(2/δ))/(n√h) + 1/(8√h) + (H + 1/8 + ln(2/δ))/√n)

    where h is the harmonic mean of the tasks' sizes and δ = 0.1. That is an objective, and not a
    certificate. Every task must have the same number of classes.

    This is the method of Pentina and Lampert (2014), a baseline in *Localized Meta-Learning: A
    PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*. The formula is in `bounds.ml_pl`, and
    `learners.bound_objective` makes it an objective.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A posterior is stored for each, so their ids
            must run from 0 to n − 1. None takes fresh tasks, and solves their posteriors anew.
        nominal_tasks: The n that the objective reads if `num_tasks` is None.
        complexity_weight: Multiplies the bound's complexity terms. Tune it on validation classes.
            At the default of 1 the objective is the formula as published; the command line's
            default is 0.003, or 0.03 for regression.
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
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.ml_pl(None, optax.adam(0.1), num_tasks=1, complexity_weight=0.003)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(info["loss"]), 1)  # It starts from guessing: ln 2.
        0.7
    """
    return ml_am(
        model,
        optimizer,
        num_tasks=num_tasks,
        nominal_tasks=nominal_tasks,
        bound=bounds.ml_pl,
        complexity_weight=complexity_weight,
        objective=objective,
        loss=loss,
        weight_std=weight_std,
        hyper_std=hyper_std,
        batch_size=batch_size,
        posterior_optimizer=posterior_optimizer,
        adaptation=adaptation,
        transductive=transductive,
        map_tasks=map_tasks,
    )
