"""Normalisation whose statistics are measured on one set of examples and then held fixed."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from metalearn.models.convolution import pool

STATISTICS = "statistics"
"""The Flax collection of measured statistics. They are measured whenever it is mutable."""


class MaskedBatchNorm(nn.Module):
    """Batch normalisation that ignores padding and keeps no running average.

    Each task measures it on its own support, where `nn.BatchNorm` keeps its stored statistics. Give
    the trunk's `__call__` a `mask` argument to pass on.
    """

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, inputs: Array, mask: Array | None = None) -> Array:
        channels = inputs.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        mean = measured_mean(self, "mean", inputs, mask)
        mean_square = measured_mean(self, "mean_square", jnp.square(inputs), mask)
        gain = scale * lax.rsqrt(jnp.maximum(mean_square - jnp.square(mean), 0) + self.epsilon)
        return self._scaled(inputs, gain) + (bias - mean * gain)

    def _scaled(self, inputs: Array, gain: Array) -> Array:
        return inputs * gain


class PooledBatchNorm(MaskedBatchNorm):
    """`MaskedBatchNorm` and then 2×2 max-pooling. It pools first, for a quarter of the work."""

    def _scaled(self, inputs: Array, gain: Array) -> Array:
        return pool(inputs, gain >= 0) * gain


def measured_mean(module: nn.Module, name: str, values: Array, mask: Array | None) -> Array:
    """Each channel's mean over the real examples, if measuring; otherwise the stored mean."""
    if module.is_mutable_collection(STATISTICS):
        real = jnp.ones(len(values), values.dtype) if mask is None else mask.astype(values.dtype)
        means = values.mean(tuple(range(1, values.ndim - 1)))
        total = jnp.matmul(real, means, precision="highest")
        module.put_variable(STATISTICS, name, total / jnp.maximum(real.sum(), 1))
    return module.get_variable(STATISTICS, name)
