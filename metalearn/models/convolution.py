"""Convolution and pooling that are fast on every platform, with one set of parameters.

On the CPU, XLA is quick at a plain convolution, but slow at the kernel's gradient and at a batch of
kernels. There the first is a matrix product, and the second a loop. Accelerators get their native
kernels. Images are [batch, H, W, channels] and kernels [size, size, in, out], as in Flax.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.typing import DTypeLike

_FEW_CHANNELS = 8


def convolve(images: Array, kernel: Array, padding: int, dtype: DTypeLike | None = None) -> Array:
    """Convolution with stride 1 and `padding` zeros on every side, computed in any `dtype`."""
    own = jnp.result_type(images, kernel)
    return _convolve(images.astype(dtype or own), kernel.astype(dtype or own), padding).astype(own)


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


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(images: Array, kernel: Array, padding: int) -> Array:
    native = partial(_native_convolution, padding=padding)
    on_cpu = partial(_along_rows, padding=padding) if images.shape[3] < _FEW_CHANNELS else native
    return lax.platform_dependent(images, kernel, cpu=sequential_vmap(on_cpu), default=native)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _kernel_gradient(images: Array, cotangent: Array, padding: int) -> Array:
    by_product = _unfold_both_axes if images.shape[3] < _FEW_CHANNELS else _unfold_an_axis_of_each
    return lax.platform_dependent(
        images,
        cotangent,
        cpu=sequential_vmap(partial(by_product, padding=padding)),
        default=partial(_native_kernel_gradient, padding=padding),
    )


def _image_gradient(cotangent: Array, kernel: Array, padding: int) -> Array:
    return _convolve(cotangent, jnp.swapaxes(kernel[::-1, ::-1], 2, 3), len(kernel) - 1 - padding)


# Each one's gradient is made of these same functions, so gradients of any order stay fast.
_convolve.defvjp(
    lambda images, kernel, padding: (_convolve(images, kernel, padding), (images, kernel)),
    lambda padding, saved, cotangent: (
        _image_gradient(cotangent, saved[1], padding),
        _kernel_gradient(saved[0], cotangent, padding),
    ),
)
_kernel_gradient.defvjp(
    lambda images, outputs, padding: (
        _kernel_gradient(images, outputs, padding),
        (images, outputs),
    ),
    lambda padding, saved, kernel: (
        _image_gradient(saved[1], kernel, padding),
        _convolve(saved[0], kernel, padding),
    ),
)


def _native_convolution(
    images: Array,
    kernel: Array,
    padding: int,
    layout: tuple[str, str, str] = ("NHWC", "HWIO", "NHWC"),
) -> Array:
    return lax.conv_general_dilated(
        images, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=layout
    )


def _along_rows(images: Array, kernel: Array, padding: int) -> Array:
    """The convolution, with each row of pixels as one channel. Few channels are slow otherwise."""
    padded, (size, _, channels, outputs) = _pad(images, padding), kernel.shape
    return lax.conv_general_dilated(
        padded.reshape(*padded.shape[:2], -1, 1),
        kernel.reshape(size, -1, 1, outputs),
        window_strides=(1, channels),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def _native_kernel_gradient(images: Array, cotangent: Array, padding: int) -> Array:
    return _native_convolution(images, cotangent, padding, ("CHWN", "IHWO", "HWNC"))


def _unfold_both_axes(images: Array, cotangent: Array, padding: int) -> Array:
    """The kernel's gradient, from all the shifts of each channel's plane."""
    # Without the barriers, XLA pads and transposes again for every shift.
    planes = lax.optimization_barrier(jnp.moveaxis(_pad(images, padding), 3, 0))
    count, height, width, outputs = cotangent.shape
    size = planes.shape[2] - height + 1
    sideways = jnp.concatenate([planes[..., j : j + width] for j in range(size)])
    runs = lax.optimization_barrier(sideways).reshape(len(sideways), count, -1)
    shifts = jnp.concatenate([runs[..., i * width : (i + height) * width] for i in range(size)])
    product = shifts.reshape(len(shifts), -1) @ _rows(cotangent)
    return product.reshape(size, size, len(planes), outputs)


def _unfold_an_axis_of_each(images: Array, cotangent: Array, padding: int) -> Array:
    """The same, from the images shifted sideways and the cotangent up and down. It copies less."""
    (_, height, _, channels), width = images.shape, cotangent.shape[2]
    size = height + 2 * padding - cotangent.shape[1] + 1
    wide = jnp.pad(images, [(0, 0), (0, 0), (padding,) * 2, (0, 0)])
    tall = jnp.pad(cotangent, [(0, 0), (size - 1 - padding,) * 2, (0, 0), (0, 0)])
    sideways = jnp.concatenate([wide[:, :, j : j + width] for j in range(size)], -1)
    upright = jnp.concatenate([tall[:, i : i + height] for i in reversed(range(size))], -1)
    product = _rows(sideways).T @ _rows(upright)
    return product.reshape(size, channels, size, -1).transpose(2, 0, 1, 3)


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
