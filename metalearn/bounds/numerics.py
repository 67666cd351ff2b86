"""What the formulas share to stay finite and in one precision."""

from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Numbers: TypeAlias = ArrayLike | Sequence[float] | Sequence[Sequence[float]]


def floats(*values: Numbers) -> tuple[Array, ...]:
    """Arrays of JAX's widest float: float64 under `jax.enable_x64`, and otherwise float32."""
    return tuple(jnp.asarray(value, float) for value in values)


def root(value: Array) -> Array:
    """The square root, with a gradient of zero at zero in place of infinity."""
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value)))


def catoni_factor(tradeoff: Array) -> Array:
    """c/(1 − e⁻ᶜ)."""
    return -tradeoff / jnp.expm1(-tradeoff)
