"""The Vision Transformer, and DINOv2, which adds a learned scale to each branch."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.models.attention import attention, feed_forward, layer_norm
from metalearn.models.network import standardised


class VisionTransformer(nn.Module):
    """The class token's last state, for square images.

    Attributes:
        grid: Patches on a side in the images that it was trained on.
        mean: Of each colour, in [0, 1]. It and `std` standardise the pixels.
    """

    width: int
    hidden_width: int
    depth: int
    heads: int
    patch: int
    grid: int
    epsilon: float
    scales_branches: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @nn.compact
    def __call__(self, images: Array, *, start: int = 0, stop: int | None = None) -> Array:
        """From a later `start`, the images are the states that the same `stop` gives."""
        tokens = images if start else self._embedded(images)
        for number in range(start, stop or self.depth):
            # Only the class token is read at the end, so the last block works out no other.
            tokens = self._block(tokens, f"{number}", kept=1 if number == self.depth - 1 else None)
        return tokens if stop else layer_norm("norm", tokens[:, 0], self.epsilon)

    def _embedded(self, images: Array) -> Array:
        tokens = patch_tokens(standardised(images, self.mean, self.std), self.patch, self.width)
        first = self.param("class_token", nn.initializers.zeros, (self.width,))
        tokens = jnp.concatenate([jnp.broadcast_to(first, tokens[:, :1].shape), tokens], axis=1)
        table = self.param("positions", nn.initializers.normal(), (1 + self.grid**2, self.width))
        places = resized_positions(table[1:], images.shape[1] // self.patch)
        return tokens + jnp.concatenate([table[:1], places])

    def _block(self, tokens: Array, name: str, *, kept: int | None) -> Array:
        def scaled(part: str, values: Array) -> Array:
            if not self.scales_branches:
                return values
            return values * self.param(f"{name}_{part}", nn.initializers.ones, (self.width,))

        normed, tokens = layer_norm(f"{name}_norm1", tokens, self.epsilon), tokens[:, :kept]
        tokens += scaled("scale1", attention(name, normed[:, :kept], normed, self.heads))
        normed = layer_norm(f"{name}_norm2", tokens, self.epsilon)
        hidden = feed_forward(name, normed, self.hidden_width, approximate=False)
        return tokens + scaled("scale2", hidden)


def patch_tokens(pixels: Array, patch: int, width: int) -> Array:
    """[images, patches, width], from a layer called `patches`. Spare pixels aren't read."""
    count, side = len(pixels), pixels.shape[1] // patch
    if pixels.shape[1] != pixels.shape[2] or not side:
        raise ValueError(f"Give square images of at least {patch} pixels a side.")
    pixels = pixels[:, : side * patch, : side * patch]
    patches = pixels.reshape(count, side, patch, side, patch, 3).swapaxes(2, 3)
    return nn.Dense(width, name="patches")(patches.reshape(count, side**2, -1))


def resized_positions(table: Array, side: int) -> Array:
    """The position vectors of a square grid of patches, for a grid of another `side`."""
    if (grid := math.isqrt(len(table))) == side:
        return table
    stretch = _bicubic(grid, side)
    rows = jnp.einsum("ia,abw->ibw", stretch, table.reshape(grid, grid, -1))
    return jnp.einsum("jb,ibw->ijw", stretch, rows).reshape(side**2, -1)


def _bicubic(size: int, new_size: int) -> np.ndarray:
    """[new_size, size]: PyTorch's resizing. `jax.image.resize` has another kernel."""
    matrix, a = np.zeros((new_size, size), np.float32), -0.75
    for row in range(new_size):
        centre = (row + 0.5) * size / new_size - 0.5
        for source in range(math.floor(centre) - 1, math.floor(centre) + 3):
            d = abs(centre - source)
            weight = ((a + 2) * d - a - 3) * d**2 + 1 if d <= 1 else a * (d - 1) * (d - 2) ** 2
            matrix[row, min(max(source, 0), size - 1)] += weight
    return matrix
