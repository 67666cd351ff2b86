"""Localized Meta-Learning."""

from typing import Any

import optax

from metalearn.learners.pac_bayes.learner import PacBayesLearner
from metalearn.learners.pac_bayes.objectives import Objective, penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, lcc_prior
from metalearn.learners.pac_bayes.shared_trunk import SharedTrunk
from metalearn.models.network import Model


def lml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int | None,
    shared_trunk: bool = False,
    hyper_penalty: float = 3e-3,
    task_penalty: float = 1.0,
    prior_predictor: PriorPredictor | None = None,
    objective: Objective | None = None,
    **options: Any,
) -> PacBayesLearner:
    """Localized Meta-Learning (LML): learns to predict each task's prior from its own examples.

    A *prior* is a Gaussian over weights from which a task starts, and a *posterior* the Gaussian
    that it learns. Each example comes with a *code*: its weights on a few reference points, the
    *anchors*. With Gᵢ holding the mean code of each class in task i, the prior mean of that task's
    linear head is Gᵢ·V. Training minimises

        Σᵢ lossᵢ + α₁·‖V‖² + Σᵢ (α₂/mᵢ)·‖Wᵢ − Gᵢ·V‖²

    over the shared matrix V and each task's posterior mean Wᵢ, where task i has mᵢ examples. A new
    task starts at its prior, and minimises loss + (α₂/m)·‖W − G·V‖². A `model`'s weights have one
    prior for all tasks.

    The paper is *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global
    Prior*. Its parts are here:

    - Equation 6, the network that G·V approximates: `learners.empirical_prior`.
    - Equation 7, the prior G·V: `learners.lcc_prior`.
    - Equation 11, the objective: `learners.penalised_loss`.
    - Equation 12, the codes and anchors: `coding.coding_objective`.
    - Algorithm 1, the training: `learners.PacBayesLearner.step`.
    - Theorem 2: `bounds.lml_printed`, repaired as `bounds.lml_sound`.
      `learners.theorem_2_objective` trains on it, and `evaluation.evaluate_theorems` computes it
      for a trained state.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A posterior is stored for each, so their ids
            must run from 0 to n − 1. None takes fresh tasks, and solves their posteriors anew.
        shared_trunk: Whether the `model` is meta-trained for all tasks, and only heads adapt. This
            needs `num_tasks=None`. The prior then adds G·V, if there are codes, to the head of the
            nearest class mean. It is predicted from a task's support, and the objective is taken
            on its queries.
        hyper_penalty: α₁, the price of the shared parameters' distance from where they started.
        task_penalty: α₂, the price of a task's distance from its prior. New tasks use it too,
            unless `adaptation` has an objective. The command line differs: it gives them
            `--adapt-penalty`, 0.35 by default.
        prior_predictor: Replaces G·V, which needs `Examples.codes`.
        objective: Replaces the objective above, and so both penalties.
        **options: Any other field of `learners.PacBayesLearner`, such as `loss`, `weight_std`,
            `adaptation` and `map_tasks`.

    Returns:
        A learner with `init`, `step`, `adapt` and `predict`. It also gives a task's `prior`, and
            `metalearn.certify` takes it.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> codes = np.eye(2, dtype="float32")  # Each input lies on an anchor of its own.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), codes, num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.lml(None, optax.adam(0.1), num_tasks=1)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> learner.predict(adapted, inputs).argmax(-1).tolist()
        [0, 1]
    """
    objective = objective or penalised_loss(task_penalty=task_penalty, hyper_penalty=hyper_penalty)
    return (SharedTrunk if shared_trunk else PacBayesLearner)(
        model,
        optimizer,
        num_tasks=num_tasks,
        prior_predictor=prior_predictor or lcc_prior(class_means=shared_trunk),
        objective=objective,
        **options,
    )
