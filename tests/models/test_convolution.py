from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from metalearn.models import convolution
from metalearn.models.convolution import convolve, downsample, pool, upsample

RISING = np.array([True, False])


def normal(*shape):
    return jnp.asarray(np.random.RandomState(len(shape) + sum(shape)).normal(size=shape))


def stock(layer):
    return lambda images, kernel: layer.apply({"params": {"kernel": kernel}}, images)


CASES = {
    "same": (lambda x, k: convolve(x, k, 1), nn.Conv(3, (3, 3), use_bias=False), 3),
    "down": (downsample, nn.Conv(3, (4, 4), strides=2, use_bias=False), 4),
    "up": (upsample, nn.ConvTranspose(3, (4, 4), strides=(2, 2), use_bias=False), 4),
}


@pytest.mark.parametrize(("ours", "layer", "size"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("channels", [1, 9])
def test_values_and_gradients_match_flax(ours, layer, size, channels):
    @partial(jax.jit, static_argnums=0)
    def outcome(function):
        tasks = normal(2, 2, 6, 8, channels), normal(2, size, size, channels, 3)
        output, pull_back = jax.vjp(jax.vmap(function), *tasks)
        return output, pull_back(normal(*output.shape))

    chex.assert_trees_all_close(outcome(ours), outcome(stock(layer)), atol=1e-4)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_match_finite_differences():
    function = jax.jit(lambda images, kernel: jnp.tanh(pool(convolve(images, kernel, 1), RISING)))
    check_grads(function, (normal(1, 4, 4, 2), normal(3, 3, 2, 2)), order=2, modes=["rev"])


@pytest.mark.parametrize("side", [6, 7])
def test_pooling_before_a_gain_of_either_sign_matches_flax_after_it(side):
    def outcome(function):
        return jax.jit(jax.value_and_grad(lambda *given: jnp.sin(function(*given)).sum(), (0, 1)))(
            normal(2, side, side, 2), jnp.array([0.5, -2.0])
        )

    chex.assert_trees_all_close(
        outcome(lambda images, gain: pool(images, gain >= 0) * gain),
        outcome(lambda images, gain: nn.max_pool(images * gain, (2, 2), (2, 2))),
        atol=1e-5,
    )


def test_equal_pixels_share_their_gradient():
    gradient = jax.grad(lambda images: pool(images, RISING).sum())(jnp.ones((1, 2, 2, 2)))
    np.testing.assert_array_equal(gradient, 0.25)


def test_the_accelerators_kernel_gradient_is_the_cpus():
    given = normal(2, 6, 8, 2), normal(2, 6, 8, 3), 1
    np.testing.assert_allclose(
        convolution._native_kernel_gradient(*given), convolution._kernel_gradient(*given), atol=1e-4
    )


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_the_cpu_takes_the_kernels_gradient_as_a_product(platform, native):
    gradient = jax.jit(jax.grad(lambda kernel, images: convolve(images, kernel, 1).sum()))
    exported = jax.export.export(gradient, platforms=[platform])
    program = exported(normal(3, 3, 2, 2), normal(1, 4, 4, 2)).mlir_module()
    assert ("stablehlo.convolution" in program) == native != ("dot_general" in program)
