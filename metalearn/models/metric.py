"""A metric on frozen features: a linear map, after which they are compared by their cosine."""

from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.models.network import to_unit_length


class Metric(struct.PyTreeNode):
    """A linear map of frozen features, followed by scaling to unit length. Call it on features.

    An isotropic prior on the mapped features is one with a full covariance on the raw ones, so any
    learner and any certificate takes them as it takes other frozen features.

    Attributes:
        matrix: `[D, D]`, for features of width D. A row x becomes x·`matrix`.
    """

    matrix: Array

    @classmethod
    @jax.default_matmul_precision("highest")
    def whitening(cls, features: Array, labels: Array, *, classes: int, shrinkage: float) -> Self:
        """The map that plays down the directions in which a class's own examples vary.

            ((1 − a)·W + a·(tr W/D)·I)^(−1/2), up to its scale

        W is the mean covariance within a class.

        Args:
            features: `[examples, D]`, of the training classes.
            labels: `[examples]`, class numbers from 0 to `classes` − 1.
            shrinkage: a, above 0 and at most 1. At 1, the map is the identity.
        """
        chex.assert_shape(labels, (len(features),))
        sizes = jnp.bincount(labels, length=classes).clip(min=1)[:, None]
        means = jax.ops.segment_sum(features, labels, classes) / sizes
        residuals = (features - means[labels]) / jnp.sqrt(sizes[labels])
        variances, axes = jnp.linalg.eigh(residuals.T @ residuals)
        relative = jnp.where(variances.sum() > 0, variances.clip(min=0) / variances.mean(), 1)
        return cls((axes / jnp.sqrt((1 - shrinkage) * relative + shrinkage)) @ axes.T)

    def __call__(self, features: Array) -> Array:
        """[..., D], each row a function of its own input alone."""
        return to_unit_length(jnp.matmul(features, self.matrix, precision="highest"))

    def then(self, other: "Metric") -> "Metric":
        """This map, followed by another."""
        return Metric(jnp.matmul(self.matrix, other.matrix, precision="highest"))
