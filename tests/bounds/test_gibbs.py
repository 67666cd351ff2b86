import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.stats import multivariate_normal, norm

from metalearn.bounds import gibbs_error_linear_head


@jax.jit
def error(means, stds):
    return gibbs_error_linear_head(mean_logits=means, logit_std=stds, label=0)


@given(margin=st.floats(-3, 3), log_stds=st.tuples(st.floats(-9, 9), st.floats(-9, 9)))
def test_two_classes_match_the_closed_form_however_unequal_their_noise(margin, log_stds):
    stds = np.exp(log_stds)
    with jax.enable_x64(True):
        found = error(np.array([margin * np.hypot(*stds), 0]), stds)
        np.testing.assert_allclose(found, norm.sf(margin), atol=1e-9)


@pytest.mark.usefixtures("x64")
def test_three_classes_match_scipys_orthant_probability():
    means, stds = np.array([0.4, 0.1, 0.7]), np.array([1.0, 0.01, 3.0])
    differences = multivariate_normal(means[1:] - means[0], np.diag(stds[1:] ** 2) + 1, seed=0)
    np.testing.assert_allclose(error(means, stds), 1 - differences.cdf([0, 0]), atol=1e-5)
    check_grads(error, (means, stds), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.usefixtures("x64")
def test_many_tied_classes_score_chance():
    np.testing.assert_allclose(error(np.zeros(100), 1.0), 0.99, atol=1e-7)


def test_the_quick_rule_agrees_while_the_noise_is_alike():
    logits = {"mean_logits": [0.4, 0.1, 0.7], "logit_std": [1.0, 0.8, 1.1], "label": 0}
    np.testing.assert_allclose(
        gibbs_error_linear_head(**logits, nodes=12), gibbs_error_linear_head(**logits), atol=1e-4
    )


@pytest.mark.parametrize(("std", "expected"), [(0.0, 0.0), (1e-25, 0.0), (1e25, 2 / 3)])
def test_extreme_noise_has_the_limiting_value_and_finite_gradients(std, expected):
    value, slopes = jax.value_and_grad(error, argnums=(0, 1))(
        jnp.array([1.0, 0, -1]), jnp.full(3, std)
    )
    assert float(value) == pytest.approx(expected, abs=1e-5)
    chex.assert_tree_all_finite(slopes)


@jax.jit
def exact_and_from_above(means, stds, label):
    logits = {"mean_logits": means, "logit_std": stds, "label": label}
    return gibbs_error_linear_head(**logits), gibbs_error_linear_head(**logits, rivals=4)


@given(seed=st.integers(0, 999), spread=st.sampled_from([0, 1, 3, 30]), lead=st.floats(-3, 8))
def test_bounding_the_far_classes_never_understates_the_error(seed, spread, lead):
    random = np.random.RandomState(seed)
    means, stds = spread * random.normal(size=20), np.exp(0.5 * random.normal(size=20))
    means[7] = means.max() + lead
    with jax.enable_x64(True):
        exact, upper = map(float, exact_and_from_above(means, stds, 7))
    pairwise = norm.sf((means[7] - means) / np.hypot(stds[7], stds))
    assert (
        exact - 1e-9 <= upper <= min(exact + np.sort(np.delete(pairwise, 7))[:-4].sum(), 1) + 1e-9
    )


def test_a_label_that_is_no_class_gives_nan():
    assert np.isnan(exact_and_from_above(np.zeros(20), 1.0, 20)).all()
