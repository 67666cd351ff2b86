"""Ordinary training, for the frozen maps: a trunk as a classifier, and an auto-encoder."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.interface import Info
from metalearn.learners.optimizers import descend
from metalearn.models.network import as_float, linear_head, pretraining_features, zero_one_loss
from metalearn.models.normalisation import STATISTICS
from metalearn.tasks import Examples, PyTree, TaskMap

GroupLoss = Callable[[PyTree, Array, Examples], tuple[Array, Info]]
"""From parameters, a key and one group of examples to a loss, and other figures to report."""


class PretrainingState(NamedTuple):
    """Parameters and their optimiser's state."""

    params: PyTree
    moments: PyTree


def pretraining_step(
    loss: GroupLoss, optimizer: optax.GradientTransformation, map_groups: TaskMap = jax.vmap
) -> Callable[[Array, PretrainingState, Examples], tuple[PretrainingState, Info]]:
    """A step on the mean loss of equal groups of examples, along a leading axis.

    Each group is normalised on its own, so the result is the same however groups are mapped.
    """

    def step(
        key: Array, state: PretrainingState, groups: Examples
    ) -> tuple[PretrainingState, Info]:
        differentiate = Partial(jax.value_and_grad(loss, has_aux=True), state.params)
        results = map_groups(differentiate)(jax.random.split(key, len(groups.mask)), groups)
        (value, info), gradient = jax.tree.map(lambda leaf: leaf.mean(0), results)
        return PretrainingState(*descend(optimizer, gradient, *state)), {"objective": value, **info}

    return step


def classification_loss(
    trunk: nn.Module, statistics: PyTree, *, feature_scale: float = 1.0
) -> GroupLoss:
    """Cross-entropy, for parameters `{"trunk": ..., "head": [classes, features + 1]}`."""

    def loss(params: PyTree, key: Array, group: Examples) -> tuple[Array, Info]:
        features, _ = pretraining_features(
            trunk, params["trunk"], statistics, group.inputs, group.mask, key
        )
        logits = linear_head(params["head"], feature_scale * features)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, group.targets)
        accuracy = group.average(1 - zero_one_loss(logits, group.targets))
        return group.average(losses), {"accuracy": accuracy}

    return loss


def reconstruction_loss(autoencoder: nn.Module) -> GroupLoss:
    """The mean squared error of the reconstructed pixels."""

    def loss(params: PyTree, key: Array, group: Examples) -> tuple[Array, Info]:
        decoded, _ = autoencoder.apply(
            {"params": params}, group.inputs, group.mask, method="reconstruct", mutable=[STATISTICS]
        )
        return group.average(jnp.square(decoded - as_float(group.inputs)).mean((1, 2, 3))), {}

    return loss
