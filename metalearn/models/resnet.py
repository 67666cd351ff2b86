"""Residual networks, in Flax's stock layers. A trunk of your own may be written in this way."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jax.typing import DTypeLike

from metalearn.models.network import as_float, standardised


class ResNet12(nn.Module):
    """Four residual blocks of three 3×3 convolutions, then each channel's mean.

    It reads [batch, height, width, channels] images of at least 16×16, as floats or as uint8.

    Attributes:
        widths: Each block's channels.
        dropout: The share of activations that training drops after each block.
        dtype: The type that the convolutions compute in, such as `jnp.bfloat16`. Weights and
            statistics stay float32.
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


class ResNet(nn.Module):
    """The ImageNet ResNet, up to each channel's mean.

    Attributes:
        stem_width: The first convolution's channels.
        widths: Each stage's channels.
        depths: Each stage's blocks.
        bottleneck: Whether a block narrows to a quarter between two 1×1 convolutions.
        mean: Of each colour, in [0, 1]. It and `std` standardise the pixels.
    """

    stem_width: int
    widths: Sequence[int]
    depths: Sequence[int]
    bottleneck: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def depth(self) -> int:
        return sum(self.depths)

    @nn.compact
    def __call__(
        self, images: Array, train: bool = False, *, start: int = 0, stop: int | None = None
    ) -> Array:
        """From a later `start`, the images are the states that the same `stop` gives."""

        def convolved(name: str, hidden: Array, width: int, size: int, stride: int = 1) -> Array:
            layer = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=name)
            return nn.BatchNorm(not train, name=f"{name}_norm")(layer(hidden))

        hidden = images
        if not start:
            pixels = standardised(images, self.mean, self.std)
            hidden = nn.relu(convolved("stem", pixels, self.stem_width, 7, 2))
            hidden = nn.max_pool(hidden, (3, 3), (2, 2), ((1, 1), (1, 1)))
        blocks = [(stage, x) for stage, depth in enumerate(self.depths) for x in range(depth)]
        for stage, block in blocks[start:stop]:
            name, stride = f"{stage}_{block}", 2 if stage > 0 and block == 0 else 1
            width = self.widths[stage]
            layers = [(width, 3, stride), (width, 3, 1)]
            if self.bottleneck:
                layers = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
            shortcut = hidden
            if stride > 1 or hidden.shape[-1] != width:
                shortcut = convolved(f"{name}_shortcut", hidden, width, 1, stride)
            for number, layer in enumerate(layers):
                hidden = convolved(f"{name}_{number}", hidden, *layer)
                hidden = nn.relu(hidden + shortcut if number == len(layers) - 1 else hidden)
        return hidden if stop else hidden.mean((1, 2))
