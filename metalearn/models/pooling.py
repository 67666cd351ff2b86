"""2×2 pooling, with a gradient that is one pass over the images."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax


def pool(images: Array, rising: Array) -> Array:
    """The largest of each 2×2 block in the channels that are `rising`, and else the smallest.

    So pooling and then scaling by a gain of either sign equals scaling and then max-pooling. An odd
    last row or column is dropped. Equal pixels share their gradient.
    """
    _, height, width, _ = images.shape
    return _pool(_computed_once(images[:, : height // 2 * 2, : width // 2 * 2]), rising)


@jax.custom_jvp
def _computed_once(images: Array) -> Array:
    """The gradient goes to the pixels that equal their block's result.

    On a GPU, XLA may work a pixel out again for each use, with other rounding, and then none would.
    """
    return lax.platform_dependent(images, cpu=lambda same: same, default=lax.optimization_barrier)


_computed_once.defjvps(lambda tangent, result, images: tangent)


@jax.custom_vjp
def _pool(images: Array, rising: Array) -> Array:
    corners = _corners(images)
    return jnp.where(rising, reduce(jnp.maximum, corners), reduce(jnp.minimum, corners))


def _pool_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    images, pooled = lax.stop_gradient(saved)
    ties = sum((corner == pooled).astype(cotangent.dtype) for corner in _corners(images))
    return _spread(cotangent / jnp.maximum(ties, 1), images, pooled), None


@jax.custom_vjp
def _spread(values: Array, images: Array, pooled: Array) -> Array:
    """Each block's value at the pixels that pooling chose, and zero elsewhere."""
    chosen = _blocks(images) == pooled[:, :, None, :, None]
    return jnp.where(chosen, values[:, :, None, :, None], 0).reshape(images.shape)


def _spread_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, None]:
    images, pooled = saved
    pairs = zip(_corners(images), _corners(cotangent), strict=True)
    chosen = [jnp.where(corner == pooled, part, 0) for corner, part in pairs]
    return reduce(jnp.add, chosen), None, None


_pool.defvjp(lambda images, rising: (out := _pool(images, rising), (images, out)), _pool_backward)
_spread.defvjp(lambda values, *choice: (_spread(values, *choice), choice), _spread_backward)


def _blocks(images: Array) -> Array:
    batch, height, width, channels = images.shape
    return images.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _corners(images: Array) -> list[Array]:
    blocks = _blocks(images)
    return [blocks[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]
