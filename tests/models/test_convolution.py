import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from metalearn.models.convolution import convolve, downsample, max_pool, upsample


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
def test_values_and_gradients_match_flax(ours, layer, size):
    def outcome(function):
        output, pull_back = jax.vjp(function, normal(2, 6, 8, 2), normal(size, size, 2, 3))
        return output, pull_back(normal(*output.shape))

    chex.assert_trees_all_close(outcome(ours), outcome(stock(layer)), atol=1e-4)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_match_finite_differences():
    function = jax.jit(lambda images, kernel: jnp.tanh(convolve(images, kernel, 1)))
    check_grads(function, (normal(1, 4, 4, 2), normal(3, 3, 2, 2)), order=2, modes=["rev"])


@pytest.mark.parametrize("side", [6, 7])
def test_pooling_matches_flax(side):
    images = normal(2, side, side, 3)
    np.testing.assert_array_equal(max_pool(images), nn.max_pool(images, (2, 2), (2, 2)))


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_the_native_convolution(platform, native):
    gradient = jax.jit(jax.grad(lambda kernel, images: convolve(images, kernel, 1).sum()))
    exported = jax.export.export(gradient, platforms=[platform])
    program = exported(normal(3, 3, 2, 2), normal(1, 4, 4, 2)).mlir_module()
    assert ("stablehlo.convolution" in program) == native
