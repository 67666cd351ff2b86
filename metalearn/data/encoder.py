"""The frozen maps that turn images into what a learner reads."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.coding import closed_form_codes
from metalearn.models.metric import Metric
from metalearn.models.network import (
    fixed_features,
    measure_features,
    measured_part,
    stored_part,
    unbound,
)
from metalearn.platforms import by_platform
from metalearn.tasks import PyTree

if TYPE_CHECKING:
    from flax import nnx


class FrozenTrunk(struct.PyTreeNode):
    """A Flax module with fixed parameters and statistics. Call it on images, for their features.

    Attributes:
        module: The Linen module. It is static under `jit`.
        params: Its parameters.
        statistics: Its normalisation statistics.
    """

    module: nn.Module = struct.field(pytree_node=False)
    params: PyTree
    statistics: PyTree

    @classmethod
    def measured_on(
        cls,
        module: "nn.Module | nnx.Module",
        params: PyTree,
        images: Array,
        statistics: PyTree = None,
    ) -> Self:
        """Freezes a module, with normalisation statistics that are measured on some images.

        Args:
            module: A Linen or NNX module from images to features.
            params: Its parameters.
            images: Shuffled images. The statistics are averaged over batches of them.
            statistics: The stored ones that `models.init_trunk` gave. They are kept as they are.
        """
        measure = partial(measure_features, module, params, statistics=statistics)
        measured = mean_over_batches(lambda batch: measured_part(measure(batch)[1]), images)
        return cls(unbound(module)[0], params, measured | (stored_part(statistics) or {}))

    def __call__(self, images: Array) -> Array:
        """[images, features], each row a function of its own image alone."""
        return _in_blocks(
            lambda block: fixed_features(self.module, self.params, self.statistics, block), images
        )


class MappedTrunk(struct.PyTreeNode):
    """A frozen trunk, and then a metric."""

    trunk: FrozenTrunk
    metric: Metric

    def __call__(self, images: Array) -> Array:
        return self.metric(self.trunk(images))


class Encoder(struct.PyTreeNode):
    """The frozen maps in front of a learner. Call it on images, for their inputs and codes.

    Attributes:
        trunk: From images to the features that the learner reads. None passes the images on, for a
            learner that adapts its own trunk.
        embedder: From images to the points that are coded. None codes the learner's inputs
            themselves.
        anchors: `[anchors, width]`, the reference points that codes weigh. None gives no codes.
        coder: From points and anchors to codes, as in `metalearn.coding`. It is static under `jit`.
        standard: The centre and the scale that standardise a table's columns first, or None.
    """

    trunk: FrozenTrunk | MappedTrunk | None = None
    embedder: FrozenTrunk | None = None
    anchors: Array | None = None
    coder: Callable[[Array, Array], Array] = struct.field(False, default=closed_form_codes)
    standard: tuple[Array, Array] | None = None

    def __call__(self, images: Array) -> tuple[Array, Array | None]:
        """Inputs and codes, each row a function of its own image alone."""
        if self.standard:
            images = (images - self.standard[0]) / self.standard[1]
        inputs = images if self.trunk is None else self.trunk(images)
        if (anchors := self.anchors) is None:
            return inputs, None
        points = inputs if self.embedder is None else self.embedder(images)
        return inputs, _in_blocks(lambda block: self.coder(block, anchors), points)


@jax.default_matmul_precision("highest")
def mean_over_batches(measure: Callable[[Array], PyTree], images: Array) -> PyTree:
    """The mean of a function of a batch, over whole batches of the images."""
    size = min(128, len(images))
    batches = images[: len(images) // size * size].reshape(-1, size, *images.shape[1:])
    return jax.tree.map(lambda leaf: leaf.mean(0).astype(leaf.dtype), jax.lax.map(measure, batches))


def rows_at_a_time() -> int:
    """How many inputs go through a trunk together."""
    return by_platform(cpu=32, accelerator=256)


@jax.default_matmul_precision("highest")
def _in_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    size = rows_at_a_time()
    padded = jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1))
    results = jax.lax.map(function, padded.reshape(-1, size, *rows.shape[1:]))
    return results.reshape(len(padded), -1)[: len(rows)]
