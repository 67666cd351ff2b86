"""ANIL: almost no inner loop."""

from typing import Any

import optax

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.models.network import Model
from metalearn.tasks import PyTree


def anil(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    inner: InnerLoop | None = None,
    **options: Any,
) -> GradientLearner:
    """ANIL: `maml` whose steps within a task move only the head, so the trunk runs once.

    Args:
        model: The Flax trunk, which is meta-learned and which no task changes.
        optimizer: The Optax optimiser that moves the trunk and the starting head.
        inner: How a task's head is learned. By default 5 steps of 0.1.
        **options: `loss`, `head_bias`, `transductive` and `map_tasks`, as for `maml`.
    """
    loop = inner or InnerLoop()

    def fit(weights: PyTree, problem: InnerProblem) -> PyTree:
        own = loop(weights | {"trunk": {}}, problem.on_features(weights["trunk"]))
        return weights | {"head": own["head"]}

    return gradient_learner(model, optimizer, fit, **options)
