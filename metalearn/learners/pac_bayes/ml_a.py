"""ML-A: LML's objective with one prior for all tasks."""

import jax
import optax

from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    NOMINAL_TASKS,
    Adaptation,
    PacBayesLearner,
)
from metalearn.learners.pac_bayes.lml import lml
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.learners.pac_bayes.priors import global_prior
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def ml_a(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    nominal_tasks: int = NOMINAL_TASKS,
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
    """ML-A: learns one prior for all tasks. It is `lml` with no codes, and its baseline.

    Training minimises

        Σᵢ lossᵢ + α₁·‖w‖² + Σᵢ (α₂/mᵢ)·‖Wᵢ − w‖²

    over the prior's mean w and each task's posterior mean Wᵢ, where task i has mᵢ examples. Every
    task must have the same number of classes.

    The paper is *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global
    Prior*. Its parts are here:

    - The global prior: `learners.global_prior`.
    - Equation 11, the objective: `learners.penalised_loss`.
    - Theorem 1: `bounds.ml_a_printed`, repaired as `bounds.ml_a_sound`.
      `learners.theorem_1_objective` trains on it, and `evaluation.evaluate_theorems` computes it
      for a trained state.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A posterior is stored for each, so their ids
            must run from 0 to n − 1. None takes fresh tasks, and solves their posteriors anew.
        nominal_tasks: The n that the objective reads if `num_tasks` is None.
        hyper_penalty: α₁, the price of the prior's distance from where it started.
        task_penalty: α₂, the price of a task's distance from its prior. New tasks use it too,
            unless `adaptation` has an objective. The command line differs: it gives them
            `--adapt-penalty`, 0.35 by default, and for regression it sets both penalties to 10.
        objective: Replaces the objective above, and so both penalties.
        learn_variances: Whether priors and posteriors learn a variance for each weight. Every task
            must then have the same number of classes.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        weight_std: σ_w, the standard deviation of each weight in priors and posteriors; or its
            start, if variances are learned.
        hyper_std: σ_v, the standard deviation of the noise on the shared parameters. The bounds
            read it, and `learners.penalised_loss` does not.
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
        >>> learner = metalearn.ml_a(None, optax.adam(0.1), num_tasks=1)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> sorted(info)
        ['environment_complexity', 'loss', 'objective', 'task_complexity']
    """
    return lml(
        model,
        optimizer,
        num_tasks=num_tasks,
        nominal_tasks=nominal_tasks,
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
