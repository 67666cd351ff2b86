import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.benchmarks.adapted_step import StockConv4
from metalearn.models import MLP, Conv4, UnitLength
from metalearn.models.autoencoders import AutoEncoder
from metalearn.models.network import fixed_features, init_trunk, measure_features
from tests.helpers import randomised

KEY = jax.random.key(0)
IMAGES = jnp.asarray(np.random.RandomState(0).randint(0, 256, (6, 28, 28, 1)), jnp.uint8)


def test_conv4_matches_stock_layers_in_features_and_gradients():
    # Large offsets make some scales negative, where pooling before normalising would differ.
    params = randomised(jax.jit(lambda: init_trunk(KEY, Conv4(4), IMAGES)[0])(), scale=1.0)

    def outcome(model):
        def total(params):
            features, _ = measure_features(model, params, IMAGES)
            return jnp.sin(features).sum(), features

        return jax.jit(jax.grad(total, has_aux=True))(params)

    chex.assert_trees_all_close(outcome(Conv4(4)), outcome(StockConv4(4)), atol=2e-3, rtol=1e-3)


def test_statistics_ignore_masked_images_and_reproduce_the_features():
    model = UnitLength(Conv4(4))
    params, _ = jax.jit(lambda: init_trunk(KEY, model, IMAGES))()
    measure = jax.jit(measure_features, static_argnums=0)
    features, statistics = measure(model, params, IMAGES[:4])
    _, masked = measure(model, params, IMAGES, jnp.arange(6) < 4)
    chex.assert_trees_all_close(masked, statistics, atol=1e-5)
    alone = jax.jit(fixed_features, static_argnums=0)(model, params, statistics, IMAGES[:1])
    np.testing.assert_allclose(alone, features[:1], atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)


def test_mlp_is_dense_layers_on_scaled_pixels():
    params, _ = init_trunk(KEY, MLP((3,)), IMAGES)
    expected = np.maximum(np.reshape(IMAGES, (6, -1)) / 255 @ params["Dense_0"]["kernel"], 0)
    np.testing.assert_allclose(measure_features(MLP((3,)), params, IMAGES)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("side", "kernels"),
    [
        (32, [(3, 16), (4, 32), (3, 64), (4, 64), (3, 128), (4, 128), (4, 256)]),
        (96, [(4, 32), (4, 64), (4, 128), (4, 256), (6, 256)]),
    ],
)
def test_autoencoders_have_the_papers_layers(side, kernels):
    model, images = AutoEncoder(side), jnp.zeros((2, side, side, 3))
    decoded, variables = jax.eval_shape(
        lambda: model.init_with_output(KEY, images, method="reconstruct")
    )
    assert decoded.shape == images.shape
    assert jax.eval_shape(model.apply, variables, images).shape == (2, 256)
    inputs = [3] + [channels for _, channels in kernels[:-1]]
    expected = sorted(size**2 * a * b for (size, b), a in zip(kernels, inputs, strict=True))
    for half in variables["params"].values():
        assert (
            sorted(layer["kernel"].size for layer in half.values() if "kernel" in layer) == expected
        )


def test_small_images_are_refused():
    with pytest.raises(ValueError, match="at least 16×16"):
        init_trunk(KEY, Conv4(), jnp.ones((2, 8, 8, 1)))
