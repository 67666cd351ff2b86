"""Adapts a pre-trained network to one task, under a head that scores each class by a cosine."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import optax
from jax import Array, value_and_grad

from metalearn.learners.interface import Info
from metalearn.models.text_transformer import unit_rows
from metalearn.tasks import PyTree

_SCALE = 10.0


class FineTuned(NamedTuple):
    """The `weights` that move, as `{"trunk": ..., "head": ...}`, and their optimiser's state."""

    weights: PyTree
    moments: optax.OptState


class Batch(NamedTuple):
    """One step's examples.

    Attributes:
        fixed: The module's variables, less the parameters that move.
        inputs: What the module reads.
        targets: The class of each of its outputs.
        shares: How much each of those counts. Padding has 0.
    """

    fixed: PyTree
    inputs: PyTree
    targets: Array
    shares: Array


def fine_tuning_step(
    module: nn.Module, optimizer: optax.GradientTransformation
) -> Callable[[Array, FineTuned, Batch], tuple[FineTuned, Info]]:
    """A step for `training.train`. Its key drives any dropout."""

    def objective(weights: PyTree, key: Array, batch: Batch) -> Array:
        variables = batch.fixed | {"params": batch.fixed["params"] | weights["trunk"]}
        features = module.apply(variables, batch.inputs, rngs={"dropout": key})
        logits = _SCALE * unit_rows(features) @ unit_rows(weights["head"]).T  # type: ignore[arg-type]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        return batch.shares @ losses

    def step(key: Array, state: FineTuned, batch: Batch) -> tuple[FineTuned, Info]:
        value, slopes = value_and_grad(objective)(state.weights, key, batch)
        changes, moments = optimizer.update(slopes, state.moments, state.weights)
        return FineTuned(optax.apply_updates(state.weights, changes), moments), {"objective": value}

    return step
