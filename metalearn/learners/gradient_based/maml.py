"""Model-agnostic meta-learning, and its first-order relatives: FOMAML and Reptile."""

from dataclasses import replace
from typing import Any

import jax
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import Fit, InnerProblem
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, Score, gradient_learner
from metalearn.learners.interface import Loss
from metalearn.models.network import Model
from metalearn.tasks import PyTree, TaskMap


def maml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Model-agnostic meta-learning (MAML): learns weights from which a few steps do best.

    Each task descends its support's loss from the starting weights U, and ends at W(U). Training
    differentiates through those steps to minimise

        mean over tasks of loss(W(U), queries)

    A task with no queries is scored on its support (*joint sets*). Every task must have the same
    `num_classes`.

    This is the method of Finn et al. (2017). The steps within a task are in
    `learners.InnerLoop.run`, one task's gradient in `learners.GradientLearner.task_update`, and the
    step on U in `learners.GradientLearner.step`.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that moves the starting weights.
        inner: How one task is learned: its steps and their size. By default 5 steps of 0.1.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        head_bias: Whether the linear head has a bias.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.maml(None, optax.adam(0.01))
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> learner.predict(adapted, inputs).argmax(-1).tolist()
        [0, 1]
    """
    return gradient_learner(
        model,
        optimizer,
        inner or InnerLoop(),
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )


def fomaml(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """First-order MAML: `maml` without differentiating through a task's steps.

    Each task descends its support's loss from the starting weights U, and ends at W. Then

        the gradient for U is the mean over tasks of ∇loss(W, queries), taken at W

    Its memory doesn't grow with the steps. A task with no queries is scored on its support (*joint
    sets*). Every task must have the same number of classes.

    This is the approximation of Finn et al. (2017). The steps within a task are in
    `learners.InnerLoop.run`, and the gradient in `learners.GradientLearner.task_update`.

    The arguments are those of `maml`.
    """
    return replace(maml(model, optimizer, **options), update=_at_adapted_weights)


def _at_adapted_weights(
    fit: Fit, score: Score, weights: PyTree, problem: InnerProblem
) -> tuple[PyTree, Array]:
    value, gradient = jax.value_and_grad(score)(fit(weights, problem))
    return optax.tree.scale(-1, gradient), value


def reptile(
    model: Model, optimizer: optax.GradientTransformation, *, joint: bool = True, **options: Any
) -> GradientLearner:
    """Reptile: moves the starting weights toward where each task ends up.

    Each task descends its support's loss from the starting weights U, and ends at W. Then

        the gradient for U is the mean over tasks of U − W

    Every task must have the same number of classes.

    It is the example of joint sets in Jose and Simeone, *Information-Theoretic Generalization
    Bounds for Meta-Learning and Applications*. The steps within a task are in
    `learners.InnerLoop.run`, and W − U comes from `learners.GradientLearner.task_update`.

    The other arguments are those of `maml`.

    Args:
        joint: Whether training ignores queries. With False, they give the loss in `info` and in a
            gap measurement; the update still reads only the support. The command line takes False.
    """
    return replace(maml(model, optimizer, **options), update=toward_adapted_weights, joint=joint)


def toward_adapted_weights(
    fit: Fit, score: Score, weights: PyTree, problem: InnerProblem
) -> tuple[PyTree, Array]:
    """Reptile's update."""
    adapted = fit(weights, problem)
    return optax.tree.sub(adapted, weights), score(adapted)
