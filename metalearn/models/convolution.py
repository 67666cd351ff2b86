"""Convolution and pooling that are fast on every platform, with one set of parameters.

XLA's CPU convolution is slow under `vmap` and inside loops, so there a convolution is one matrix
product of shifted slices. Accelerators get their native kernel. Images are [batch, H, W, channels]
and kernels [size, size, in, out], as in Flax.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def convolve(images: Array, kernel: Array, padding: int, dtype: DTypeLike | None = None) -> Array:
    """Convolution with stride 1 and `padding` zeros on every side, computed in any `dtype`."""
    own = jnp.result_type(images, kernel)
    return lax.platform_dependent(
        images.astype(dtype or own),
        kernel.astype(dtype or own),
        cpu=lambda images, kernel: _matmul_convolution(images, kernel, padding),
        default=partial(_native_convolution, padding=padding),
    ).astype(own)


def downsample(images: Array, kernel: Array) -> Array:
    """4×4 convolution with stride 2, as a 2×2 convolution of 2×2 blocks of pixels."""
    blocks = _space_to_depth(_pad(images, 1))
    kernel = _space_to_depth(jnp.moveaxis(kernel, -1, 0))
    return convolve(blocks, jnp.moveaxis(kernel, 0, -1), padding=0)


def upsample(images: Array, kernel: Array) -> Array:
    """4×4 transposed convolution with stride 2, as a 2×2 convolution that writes 2×2 blocks."""
    kernel = _space_to_depth(jnp.moveaxis(kernel[::-1, ::-1], 2, 0))
    blocks = convolve(images, jnp.moveaxis(kernel, 0, 2)[::-1, ::-1], padding=1)
    return _depth_to_space(blocks)[:, 1:-1, 1:-1]


def max_pool(images: Array) -> Array:
    """2×2 maximum with stride 2. An odd last row or column is dropped."""
    batch, height, width, channels = images.shape
    height, width = height // 2, width // 2
    blocks = images[:, : 2 * height, : 2 * width].reshape(batch, height, 2, width, 2, channels)
    return jnp.maximum(
        jnp.maximum(blocks[:, :, 0, :, 0], blocks[:, :, 0, :, 1]),
        jnp.maximum(blocks[:, :, 1, :, 0], blocks[:, :, 1, :, 1]),
    )


def _native_convolution(images: Array, kernel: Array, padding: int) -> Array:
    return lax.conv_general_dilated(
        images, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _patches(images: Array, size: int, padding: int) -> Array:
    padded = _pad(images, padding)
    height, width = padded.shape[1] - size + 1, padded.shape[2] - size + 1
    shifts = [(row, column) for row in range(size) for column in range(size)]
    return jnp.concatenate([padded[:, i : i + height, j : j + width] for i, j in shifts], axis=-1)


def _multiply_patches(images: Array, kernel: Array, padding: int) -> Array:
    patches = _patches(images, kernel.shape[0], padding)
    product = _rows(patches) @ _rows(kernel)
    return product.reshape(*patches.shape[:-1], kernel.shape[-1])


def _forward(images: Array, kernel: Array, padding: int) -> tuple[Array, tuple[Array, Array]]:
    return _multiply_patches(images, kernel, padding), (images, kernel)


def _backward(padding: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Autodiff would scatter every shifted slice back. A second convolution is faster.
    images, kernel = saved
    size = kernel.shape[0]
    flipped = jnp.swapaxes(kernel[::-1, ::-1], 2, 3)
    kernel_gradient = _rows(_patches(images, size, padding)).T @ _rows(cotangent)
    return (
        _multiply_patches(cotangent, flipped, size - 1 - padding),
        kernel_gradient.reshape(kernel.shape),
    )


_matmul_convolution = jax.custom_vjp(_multiply_patches, nondiff_argnums=(2,))
_matmul_convolution.defvjp(_forward, _backward)


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _pad(images: Array, padding: int) -> Array:
    return jnp.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])


def _space_to_depth(images: Array) -> Array:
    batch, height, width, channels = images.shape
    blocks = images.reshape(batch, height // 2, 2, width // 2, 2, channels)
    return jnp.swapaxes(blocks, 2, 3).reshape(batch, height // 2, width // 2, 4 * channels)


def _depth_to_space(blocks: Array) -> Array:
    batch, height, width, channels = blocks.shape
    pixels = blocks.reshape(batch, height, width, 2, 2, channels // 4)
    return jnp.swapaxes(pixels, 2, 3).reshape(batch, 2 * height, 2 * width, channels // 4)
