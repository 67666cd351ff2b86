"""Reptile."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import optax
from jax import Array

from metalearn.learners.base_learners import BaseLearner
from metalearn.learners.gradient_based import GradientLearner
from metalearn.learners.maml import maml
from metalearn.tasks import Examples, PyTree


def reptile(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    joint: bool = True,
    **options: Any,
) -> GradientLearner:
    """Moves the starting weights U toward each task's adapted weights W: its update is W − U.

    The update reads only the support. With `joint=False`, a task's query gives the loss in `info`
    and in a gap measurement. See `maml` for the other options.
    """
    return replace(maml(model, optimizer, **options), update=toward_adapted_weights, joint=joint)


def toward_adapted_weights(
    base: BaseLearner, key: Array, weights: PyTree, support: Examples, scored: Examples
) -> tuple[PyTree, Array]:
    """Reptile's update."""
    adapted = base.fit(key, weights, support, training=True)
    return optax.tree.sub(adapted, weights), base.score(base.freeze(adapted, support), scored)
