"""The layers that every transformer shares. Call them inside a compact Flax module."""

import math

import flax.linen as nn
from jax import Array


def attention(
    name: str, tokens: Array, sources: Array, heads: int, bias: Array | None = None
) -> Array:
    """What `[batch, tokens, width]` read from their `sources`. The `bias` is added to the scores.

    Its layers are called `query`, `key`, `value` and `output`, after the `name`.
    """
    width = tokens.shape[-1]

    def by_head(part: str, values: Array) -> Array:
        values = nn.Dense(width, name=f"{name}_{part}")(values)
        return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)

    query = by_head("query", tokens) / math.sqrt(width // heads)
    scores = query @ by_head("key", sources).swapaxes(2, 3)
    attended = nn.softmax(scores if bias is None else scores + bias) @ by_head("value", sources)
    return nn.Dense(width, name=f"{name}_output")(attended.swapaxes(1, 2).reshape(tokens.shape))


def feed_forward(name: str, tokens: Array, hidden_width: int, *, approximate: bool) -> Array:
    """Two layers, called `up` and `down` after the `name`, with a GELU between them."""
    hidden = nn.gelu(nn.Dense(hidden_width, name=f"{name}_up")(tokens), approximate=approximate)
    return nn.Dense(tokens.shape[-1], name=f"{name}_down")(hidden)


def layer_norm(name: str, values: Array, epsilon: float) -> Array:
    """PyTorch's layer normalisation."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(values)
