"""Proto-MAML."""

from typing import Any

import jax.numpy as jnp
import optax

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.models.network import Model
from metalearn.tasks import PyTree, mask_logits


def proto_maml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    inner: InnerLoop | None = None,
    **options: Any,
) -> GradientLearner:
    """Proto-MAML: `maml` whose head starts as the task's Prototypical Network.

    With cₖ the mean of class k's features, row k starts with weights 2cₖ and a bias of −‖cₖ‖².
    Training differentiates through that start too. No head is shared, so it serves any number of
    classes.

    Args:
        model: The Flax trunk that each task adapts. On frozen features, give `models.Adapter()`.
        optimizer: The Optax optimiser that moves the trunk's starting weights.
        inner: How one task is learned from that start. By default 5 steps of 0.1.
        **options: `transductive` and `map_tasks`, as for `maml`.
    """
    loop = inner or InnerLoop()

    def fit(weights: PyTree, problem: InnerProblem) -> PyTree:
        means = problem.support.class_means(problem.features(weights["trunk"]))
        bias = mask_logits(-jnp.square(means).sum(-1), problem.support.memberships().any(0))
        head = jnp.column_stack([2 * means, bias])
        return loop(weights | {"head": head}, problem)

    return gradient_learner(model, optimizer, fit, first_head=lambda shape: {}, **options)
