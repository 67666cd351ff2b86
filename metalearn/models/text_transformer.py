"""BERT and MPNet, pooled to one vector for each text, as sentence embeddings are."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.models.attention import attention, feed_forward, layer_norm

_DROPOUT = 0.1
_FARTHEST = 128
"""MPNet gives all greater distances between two tokens the same bias."""


class Packed(NamedTuple):
    """Several texts in each row, so that little is spent on padding. Each is `[rows, length]`.

    Attributes:
        tokens: Each token's number in the vocabulary.
        positions: Its place in its own text, from 0.
        texts: The number of its text among all the rows' texts, or -1 for padding.
    """

    tokens: Array
    positions: Array
    texts: Array

    @property
    def capacity(self) -> int:
        """The most texts that one block may hold."""
        return max(self.texts.size // 4, 1)


class TextTransformer(nn.Module):
    """`[capacity, outputs]` features of packed texts. No token attends to another text's.

    Dropout is on if it is given a random stream called `dropout`.

    Attributes:
        positions: The rows of its table of positions.
        first_position: The row for a text's first token.
        token_types: The rows of BERT's table of segments. Only the first is read.
        distance_buckets: The rows of MPNet's table of biases, by the distance between two tokens.
        outputs: How many of its first features it keeps, after any normalising.
    """

    width: int
    hidden_width: int
    depth: int
    heads: int
    vocabulary: int
    positions: int
    first_position: int
    token_types: int
    distance_buckets: int
    epsilon: float
    pooling: Literal["mean", "cls", "max"]
    normalises: bool
    outputs: int

    @nn.compact
    def __call__(self, packed: Packed, *, start: int = 0, stop: int | None = None) -> Array:
        """From a later `start`, the tokens are the states that the same `stop` gives."""
        states = packed.tokens if start else self._embedded(packed)
        bias = jnp.where(packed.texts[:, None, :, None] == packed.texts[:, None, None], 0, -1e30)
        if self.distance_buckets:
            buckets = _buckets(states.shape[1], self.distance_buckets)
            table = self._table("distances", self.distance_buckets, self.heads)
            bias += table[buckets].transpose(2, 0, 1)
        for name in map(str, range(start, stop or self.depth)):
            states += self._dropped(attention(name, states, states, self.heads, bias))
            states = layer_norm(f"{name}_norm1", states, self.epsilon)
            hidden = feed_forward(name, states, self.hidden_width, approximate=False)
            states = layer_norm(f"{name}_norm2", states + self._dropped(hidden), self.epsilon)
        if stop:
            return states
        pooled = self._pooled(states.reshape(-1, self.width), packed)
        return (unit_rows(pooled) if self.normalises else pooled)[:, : self.outputs]

    def _embedded(self, packed: Packed) -> Array:
        states = self._table("words", self.vocabulary, self.width)[packed.tokens]
        if self.token_types:
            states += self._table("types", self.token_types, self.width)[0]
        places = self._table("positions", self.positions, self.width)
        states += places[self.first_position + packed.positions]
        return self._dropped(layer_norm("norm", states, self.epsilon))

    def _table(self, name: str, *shape: int) -> Array:
        return jnp.asarray(self.param(name, nn.initializers.normal(), shape))

    def _dropped(self, values: Array) -> Array:
        if not self.has_rng("dropout"):
            return values
        # Random bits are slow on a CPU, so each draw of 32 serves four values.
        bits = jax.random.bits(self.make_rng("dropout"), (-(-values.size // 4),), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(bits, jnp.uint8).ravel()[: values.size]
        least = round(256 * _DROPOUT)
        return jnp.where(draws.reshape(values.shape) < least, 0, values * 256 / (256 - least))

    def _pooled(self, states: Array, packed: Packed) -> Array:
        texts, count = packed.texts.ravel(), packed.capacity
        if self.pooling == "cls":
            texts = jnp.where(packed.positions.ravel() == 0, texts, -1)
        sizes = jax.ops.segment_sum(jnp.ones((len(texts), 1), states.dtype), texts, count)
        if self.pooling == "max":
            return jnp.where(sizes > 0, jax.ops.segment_max(states, texts, count), 0)
        return jax.ops.segment_sum(states, texts, count) / sizes.clip(min=1)


def unit_rows(rows: Array) -> Array:
    """Each row over its length. A row of zeros stays so, and has a finite gradient."""
    return rows * jax.lax.rsqrt(jnp.square(rows).sum(-1, keepdims=True).clip(min=1e-24))


def _buckets(length: int, count: int) -> np.ndarray:
    """[length, length]. Half are for each direction: one for each short distance, then wider."""
    offsets, exact = np.arange(length) - np.arange(length)[:, None], count // 4
    distances = np.abs(offsets)
    octaves = np.log(np.maximum(distances, 1) / exact) / np.log(_FARTHEST / exact)
    far = np.minimum(exact + (octaves * exact + 1e-9).astype(int), 2 * exact - 1)
    return np.where(distances < exact, distances, far) + 2 * exact * (offsets > 0)
