"""SigLIP's two transformers, which map images and texts to unit vectors in one space."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from metalearn.models.attention import attention, feed_forward, layer_norm
from metalearn.models.network import standardised
from metalearn.models.text_transformer import Packed, unit_rows
from metalearn.models.vision_transformer import patch_tokens, resized_positions


class _Tower(nn.Module):
    width: int
    hidden_width: int
    depth: int
    heads: int
    epsilon: float

    @nn.nowrap
    def _encoded(self, tokens: Array, start: int = 0, stop: int | None = None) -> Array:
        for name in map(str, range(start, stop or self.depth)):
            normed = layer_norm(f"{name}_norm1", tokens, self.epsilon)
            tokens = self._mixed(name, tokens + attention(name, normed, normed, self.heads))
        return tokens if stop else layer_norm("norm", tokens, self.epsilon)

    @nn.nowrap
    def _mixed(self, name: str, tokens: Array) -> Array:
        normed = layer_norm(f"{name}_norm2", tokens, self.epsilon)
        return tokens + feed_forward(name, normed, self.hidden_width, approximate=True)


class SiglipImages(_Tower):
    """Reads square images, and pools their patches by attention from one learned token.

    Attributes:
        grid: Patches on a side in the images that it was trained on.
        mean: Of each colour, in [0, 1]. It and `std` standardise the pixels.
    """

    patch: int
    grid: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @nn.compact
    def __call__(self, images: Array, *, start: int = 0, stop: int | None = None) -> Array:
        """From a later `start`, the images are the states that the same `stop` gives."""
        tokens = images
        if not start:
            tokens = patch_tokens(standardised(images, self.mean, self.std), self.patch, self.width)
            table = self.param("positions", nn.initializers.normal(), (self.grid**2, self.width))
            tokens += resized_positions(table, images.shape[1] // self.patch)
        tokens = self._encoded(tokens, start, stop)
        if stop:
            return tokens
        probe = self.param("probe", nn.initializers.normal(), (self.width,))
        probes = jnp.broadcast_to(probe, (len(images), 1, self.width))
        return unit_rows(self._mixed("pool", attention("pool", probes, tokens, self.heads))[:, 0])


class SiglipTexts(_Tower):
    """Reads one text in each row, padded to the full length as it was in training."""

    vocabulary: int
    positions: int
    outputs: int

    @nn.compact
    def __call__(self, packed: Packed) -> Array:
        words = self.param("words", nn.initializers.normal(), (self.vocabulary, self.width))
        places = self.param("positions", nn.initializers.normal(), (self.positions, self.width))
        last = self._encoded(jnp.asarray(words)[packed.tokens] + places)[:, -1]
        return unit_rows(nn.Dense(self.outputs, name="head")(last))
