"""The learners that LML is compared with: three that learn one prior, and one that learns none."""

import math
from collections.abc import Callable
from typing import Any

import optax
from jax import Array

from metalearn import bounds
from metalearn.learners.interface import Info
from metalearn.learners.pac_bayes.bound_objectives import bound_objective
from metalearn.learners.pac_bayes.learner import PacBayesLearner, PacBayesState
from metalearn.learners.pac_bayes.lml import lml
from metalearn.learners.pac_bayes.objectives import Objective, penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, global_prior, zero_prior
from metalearn.models.network import Model
from metalearn.tasks import Breakdown, Task

STARTING_WEIGHT_STD = math.exp(-10 / 2)
"""Log-variances start at −10."""
STARTING_HYPER_STD = 1e-3


def ml_a(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    task_penalty: float = 1.0,
    **options: Any,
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
        task_penalty: α₂, as for `lml`. The command line gives new tasks `--adapt-penalty`, 0.35 by
            default, and for regression it sets both penalties to 10.
        **options: The other arguments of `lml`, such as `hyper_penalty`.
    """
    options["task_penalty"] = task_penalty
    return lml(model, optimizer, num_tasks=num_tasks, prior_predictor=global_prior(), **options)


def ml_am(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    bound: Callable[..., Breakdown] = bounds.ml_am_mcallester,
    complexity_weight: float = 1.0,
    objective: Objective | None = None,
    weight_std: float = STARTING_WEIGHT_STD,
    hyper_std: float = STARTING_HYPER_STD,
    **options: Any,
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
        num_tasks: n, as for `lml`. These bounds need at least 2.
        bound: `bounds.ml_am_mcallester`, `bounds.ml_am_seeger`, or another two-level bound.
        complexity_weight: Multiplies the bound's complexity terms. Tune it on validation classes.
            At the default of 1 the objective is the formula as published; the command line's
            default is 3.
        objective: Replaces the bound and its weight.
        weight_std: Where each weight's standard deviation starts, in priors and posteriors. The
            default is a log-variance of −10.
        hyper_std: The standard deviation of the noise on the prior's own parameters.
        **options: Any other field of `learners.PacBayesLearner`.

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
    return lml(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=global_prior(),
        objective=objective or bound_objective(bound, complexity_weight=complexity_weight),
        learn_variances=True,
        weight_std=weight_std,
        hyper_std=hyper_std,
        **options,
    )


def ml_pl(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    complexity_weight: float = 1.0,
    **options: Any,
) -> PacBayesLearner:
    """ML-PL: `ml_am`, on the bound of Pentina and Lampert (2014), which is `bounds.ml_pl`.

    With the symbols and the other arguments of `ml_am`, training minimises

        mean(losses) + w·((H + ΣKLᵢ + ln(2/δ))/(n√h) + 1/(8√h) + (H + 1/8 + ln(2/δ))/√n)

    where h is the harmonic mean of the tasks' sizes. That is an objective, and not a certificate.

    Args:
        complexity_weight: w. At 1 the objective is the formula as published. The command line's
            default is 0.003, or 0.03 for regression.
    """
    options["complexity_weight"] = complexity_weight
    return ml_am(model, optimizer, num_tasks=num_tasks, bound=bounds.ml_pl, **options)


class _Scratch(PacBayesLearner):
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """Changes nothing, as there is nothing to meta-learn."""
        return state, {}


def scratch(
    model: Model,
    *,
    task_penalty: float = 0.35,
    prior_predictor: PriorPredictor | None = None,
    **options: Any,
) -> PacBayesLearner:
    """The baseline with no meta-learning: each task is learned alone, from a fixed prior.

    The prior's mean is a head of zeros and the trunk that `init` was given. `step` changes nothing.
    For a task of m examples, `adapt` minimises

        loss + (α₂/m)·‖W − prior‖²

    That is how `lml` learns a new task too, from its predicted prior. The objective is
    `learners.penalised_loss`, equation 11 of *Localized Meta-Learning: A PAC-Bayes Analysis for
    Meta-Learning Beyond Global Prior*.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        task_penalty: α₂, the price of a task's distance from its prior. The command line's
            `--adapt-penalty` has the same default, but 0.1 on a pre-trained backbone and 1 for
            regression.
        prior_predictor: Replaces the zero head, for instance with `nearest_mean_prior()`.
        **options: Any other field of `learners.PacBayesLearner`.
    """
    return _Scratch(
        model,
        optax.set_to_zero(),
        num_tasks=None,
        prior_predictor=prior_predictor or zero_prior(),
        objective=penalised_loss(task_penalty=task_penalty),
        **options,
    )
