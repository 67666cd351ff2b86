"""The layers that every transformer shares. Call them inside a compact Flax module."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax


def attention(
    name: str, tokens: Array, sources: Array, heads: int, bias: Array | None = None
) -> Array:
    """What `[batch, tokens, width]` read from their `sources`. The `bias` is added to the scores.

    Its layers are called `query`, `key`, `value` and `output`, after the `name`.
    """
    width = tokens.shape[-1]

    def by_head(part: str, values: Array) -> Array:
        values = _Dense(width, name=f"{name}_{part}")(values)
        return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)

    query = by_head("query", tokens) / math.sqrt(width // heads)
    scores = query @ by_head("key", sources).swapaxes(2, 3)
    scores = scores if bias is None else scores + bias
    # Dividing after the product keeps XLA from fusing the softmax into it, which is slow.
    odds = jnp.exp(scores - lax.stop_gradient(scores).max(-1, keepdims=True))
    attended = odds @ by_head("value", sources) / odds.sum(-1, keepdims=True)
    return _Dense(width, name=f"{name}_output")(attended.swapaxes(1, 2).reshape(tokens.shape))


def feed_forward(name: str, tokens: Array, hidden_width: int, *, approximate: bool) -> Array:
    """Two layers, called `up` and `down` after the `name`, with a GELU between them."""
    hidden = _Dense(hidden_width, name=f"{name}_up")(tokens)
    # JAX's exact GELU takes erfc, which is slower.
    hidden = nn.gelu(hidden) if approximate else hidden * (0.5 + 0.5 * lax.erf(hidden * 0.5**0.5))
    return _Dense(tokens.shape[-1], name=f"{name}_down")(hidden)


def layer_norm(name: str, values: Array, epsilon: float) -> Array:
    """PyTorch's layer normalisation."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(values)


class _Dense(nn.Module):
    """It multiplies in its kernel's type. A CPU is slow at bfloat16 unless the sums are wider."""

    width: int

    @nn.compact
    def __call__(self, values: Array) -> Array:
        shape = values.shape[-1], self.width
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        rounded = values.astype(kernel.dtype)
        return jnp.matmul(rounded, kernel, preferred_element_type=values.dtype) + bias
