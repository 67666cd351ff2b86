"""Reptile."""

from dataclasses import replace

import jax
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import BaseLearner
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.learners.gradient_based.maml import maml
from metalearn.learners.interface import Loss
from metalearn.models.network import Model
from metalearn.tasks import Examples, PyTree, TaskMap


def reptile(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    joint: bool = True,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Moves the starting weights U toward each task's adapted weights W: its update is W − U.

    The update reads only the support. With `joint=False`, a task's query gives the loss in `info`
    and in a gap measurement. See `maml` for the other arguments.
    """
    learner = maml(
        model,
        optimizer,
        inner=inner,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
    return replace(learner, update=toward_adapted_weights, joint=joint)


def toward_adapted_weights(
    base: BaseLearner, key: Array, weights: PyTree, support: Examples, scored: Examples
) -> tuple[PyTree, Array]:
    """Reptile's update."""
    adapted = base.fit(key, weights, support, training=True)
    return optax.tree.sub(adapted, weights), base.score(base.freeze(adapted, support), scored)
