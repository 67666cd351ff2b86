"""ResNet-12, in Flax's stock layers. A trunk of your own may be written in just this way."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jax.typing import DTypeLike

from metalearn.models.network import as_float


class ResNet12(nn.Module):
    """Four residual blocks of three 3×3 convolutions, then each channel's mean.

    It reads [batch, height, width, channels] images of at least 16×16, as floats or as uint8.

    Attributes:
        widths: Each block's channels.
        dropout: The rate, after each block.
        dtype: Of the convolutions. Weights and statistics stay float32.
    """

    widths: Sequence[int] = (64, 160, 320, 640)
    dropout: float = 0.1
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        if images.ndim != 4 or min(images.shape[1:3]) < 2 ** len(self.widths):
            raise ValueError(
                "ResNet12 needs [batch, height, width, channels] images of at least "
                f"{2 ** len(self.widths)} pixels a side, not shape {images.shape}."
            )

        def convolved(hidden: Array, width: int, size: int) -> Array:
            hidden = nn.Conv(width, (size, size), use_bias=False, dtype=self.dtype)(hidden)
            return nn.BatchNorm(use_running_average=not train)(hidden)

        hidden = as_float(images)
        for width in self.widths:
            shortcut = convolved(hidden, width, 1)
            for _ in range(2):
                hidden = nn.leaky_relu(convolved(hidden, width, 3), 0.1)
            hidden = nn.leaky_relu(convolved(hidden, width, 3) + shortcut, 0.1)
            hidden = nn.max_pool(hidden, (2, 2), strides=(2, 2))
            hidden = nn.Dropout(self.dropout, deterministic=not train)(hidden)
        return hidden.mean((1, 2))
