"""The built-in trunks."""

from collections.abc import Callable, Sequence

import flax.linen as nn
from jax import Array
from jax.typing import DTypeLike

from metalearn.models.calling import wanted_arguments
from metalearn.models.convolution import convolve
from metalearn.models.network import as_float, as_linen, flatten, to_unit_length
from metalearn.models.normalisation import PooledBatchNorm, measured_mean


class Conv4(nn.Module):
    """Four blocks of 3×3 convolution, batch normalisation, leaky ReLU and 2×2 max-pooling.

    It reads `[batch, height, width, channels]` images of at least 16×16, as floats or as uint8.

    Attributes:
        filters: Each block's channels.
        dtype: The type that the convolutions compute in, such as `jnp.bfloat16`. Weights and
            statistics stay float32.
    """

    filters: int = 32
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, images: Array, mask: Array | None = None) -> Array:
        if images.ndim != 4 or min(images.shape[1:3]) < 16:
            raise ValueError(
                "Conv4 needs [batch, height, width, channels] images of at least 16×16 pixels, "
                f"not shape {images.shape}. For other inputs use metalearn.models.MLP."
            )
        hidden = as_float(images)
        for block in range(4):
            shape = (3, 3, hidden.shape[-1], self.filters)
            kernel = self.param(f"kernel_{block}", nn.initializers.lecun_normal(), shape)
            hidden = convolve(hidden, kernel, 1, self.dtype)
            # The activation is monotone, so it too may come after the pooling.
            hidden = nn.leaky_relu(PooledBatchNorm(name=f"norm_{block}")(hidden, mask))
        return flatten(hidden)


class MLP(nn.Module):
    """Dense layers on flattened inputs.

    Attributes:
        widths: Each layer's outputs. The last is the number of features.
        activation: Applied after every layer, the last one too.
        dtype: The type that the layers compute in, such as `jnp.bfloat16`. Weights stay float32.
    """

    widths: Sequence[int] = (256, 128)
    activation: Callable[[Array], Array] = nn.relu
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        hidden = flatten(as_float(inputs))
        for width in self.widths:
            hidden = self.activation(nn.Dense(width, dtype=self.dtype)(hidden))
        return hidden


class Adapter(nn.Module):
    """A small trunk for frozen features: a square linear map that starts as the identity.

    Its output is scaled to unit length, so that only the features' directions are learned.
    """

    @nn.compact
    def __call__(self, features: Array) -> Array:
        features = flatten(features)
        change = self.param("change", nn.initializers.zeros, (features.shape[1],) * 2)
        return to_unit_length(features + features @ change)


class UnitLength(nn.Module):
    """Centres a trunk's features on their measured mean and scales each to unit length."""

    trunk: nn.Module

    @nn.compact
    def __call__(self, inputs: Array, mask: Array | None = None, train: bool = False) -> Array:
        trunk = as_linen(self.trunk)
        features = flatten(trunk(inputs, **wanted_arguments(trunk, mask=mask, train=train)))
        return to_unit_length(features - measured_mean(self, "centre", features, mask))
