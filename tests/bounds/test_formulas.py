"""Properties of the formulas. `test_reference_values.py` checks their values."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr
from scipy.stats import binom

from metalearn import bounds

TRADEOFFS = {"task_tradeoff": 0.7, "environment_tradeoff": 1.3}
COUNTS = np.array([[20, 30], [25, 25], [40, 10], [25, 25]])
THEOREM = {"delta": 0.05, "weight_std": 0.8, **TRADEOFFS}
LML = {"class_counts": COUNTS, "row_dim": 3, "hyper_std": 0.6, **THEOREM}
LEMMA = {"lipschitz": 1.0, "diameter": 2.0, "coding_errors": 0.1}


def single(bound, **constants):
    return lambda error, kl: bound(error=error, kl=kl, num_samples=50, delta=0.05, **constants)


def two_level(bound, **constants):
    constants |= {"num_samples": COUNTS.sum(1), "delta": 0.05}
    return lambda error, kl: bound(
        errors=error * jnp.ones(4), task_kls=kl * jnp.ones(4), hyper_kl=kl, **constants
    )


def theorem(bound, **constants):
    return lambda error, kl: bound(
        errors=error * jnp.ones(4), sq_distances=kl * jnp.ones(4), hyper_sq_norm=kl, **constants
    )


# Each as a function of an error and of something like a KL.
FORMULAS = {
    "catoni": single(bounds.catoni, tradeoff=0.5),
    "catoni_tight": single(bounds.catoni_tight, tradeoff=0.5),
    "mcallester": single(bounds.mcallester),
    "seeger": single(bounds.seeger),
    "seeger_relaxed": single(bounds.seeger_relaxed),
    "task_certificate": single(bounds.task_certificate, draws=100, draws_delta=0.01),
    "ml_pl": two_level(bounds.ml_pl),
    "ml_am_mcallester": two_level(bounds.ml_am_mcallester),
    "ml_am_seeger": two_level(bounds.ml_am_seeger),
    "catoni_two_level": two_level(bounds.catoni_two_level, **TRADEOFFS),
    "environment_kl_kl": two_level(bounds.environment_kl_kl),
    "ml_a_sound": theorem(bounds.ml_a_sound, num_samples=50, dim=6, **THEOREM),
    "ml_a_printed": theorem(bounds.ml_a_printed, num_samples=50, **THEOREM),
    "lml_sound": theorem(
        bounds.lml_sound,
        spectral_sq_norm=1,
        mean_code_sq_norms=COUNTS / 99,
        code_diameter=1.4,
        **LML,
    ),
    "lml_printed": theorem(bounds.lml_printed, **LEMMA, **LML),
    "heldout_tasks": lambda error, kl: bounds.heldout_tasks(
        error=error, num_tasks=50, delta=0.05, num_models=1 + kl
    ),
    "unseen_classes": lambda error, kl: bounds.unseen_classes(
        error=error, num_tasks=50 + kl, num_classes=90, ways=3, delta=0.05
    ),
}


def values_and_gradients(name, errors, kls):
    function = jax.value_and_grad(lambda *terms: FORMULAS[name](*terms).total, argnums=(0, 1))
    return jax.jit(jax.vmap(function))(jnp.array(errors), jnp.array(kls))


@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_are_finite_at_the_edges_in_float32(name):
    errors, kls = np.meshgrid([0.0, 1e-30, 0.3, 1.0], [0.0, 1e-30, 1e12])
    chex.assert_tree_all_finite(values_and_gradients(name, errors.ravel(), kls.ravel()))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_match_finite_differences(name):
    steps = 1e-5 * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
    values, gradients = values_and_gradients(name, 0.1 + steps[0], 0.4 + steps[1])
    slopes = (values[1::2] - values[2::2]) / 2e-5
    np.testing.assert_allclose(np.array(gradients)[:, 0], slopes, rtol=1e-6)


@pytest.mark.parametrize("name", FORMULAS)
def test_the_terms_add_up(name):
    bound = jax.jit(FORMULAS[name])(0.1, 0.4)
    parts = [value for term, value in bound.terms.items() if term not in {"hyper_kl", "task_kls"}]
    np.testing.assert_allclose(sum(parts), bound.total, rtol=1e-5)


inverse = jax.jit(bounds.kl_inverse)


@given(error=st.floats(0, 0.9), budget=st.floats(1e-8, 0.5))
def test_kl_inverse_spends_exactly_its_budget(error, budget):
    with jax.enable_x64(True):
        risk = float(inverse(error=error, budget=budget))
    assert risk > error
    assert rel_entr(error, risk) + rel_entr(1 - error, 1 - risk) == pytest.approx(budget, rel=1e-6)


def test_kl_inverse_is_finite_at_its_corners_and_passes_on_nonsense():
    slopes = jax.vmap(jax.grad(lambda q, c: bounds.kl_inverse(error=q, budget=c), argnums=(0, 1)))
    chex.assert_tree_all_finite(slopes(jnp.array([0.0, 0.3, 1.0]), jnp.zeros(3)))
    assert np.isnan(
        inverse(error=np.array([np.nan, 0.1, 0.1]), budget=np.array([1, np.nan, -1]))
    ).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("error", "kl"), [(0.05, 0.0), (0.2, 3.0), (0.6, 20.0)])
def test_the_best_tight_catoni_bound_is_the_kl_inverse(error, kl):
    def bound(form, tradeoff):
        return float(single(form, tradeoff=tradeoff)(error, kl).total)

    best = minimize_scalar(partial(bound, bounds.catoni_tight), bounds=(0.01, 10))
    assert best.fun == pytest.approx(float(inverse(error=error, budget=(kl + np.log(20)) / 50)))
    assert best.fun < bound(bounds.catoni, best.x)


@pytest.mark.parametrize("std", [1e-15, 1.0, 1e15])
def test_gaussian_kl_has_finite_gradients_at_extreme_variances(std):
    def kl(mean, posterior_std, prior_std):
        return bounds.gaussian_kl(
            posterior_mean=mean, posterior_std=posterior_std, prior_mean=0.0, prior_std=prior_std
        )

    value, slopes = jax.value_and_grad(kl, argnums=(0, 1, 2))(std, 2 * std, std)
    assert float(value) == pytest.approx(2 - np.log(2), rel=1e-4)
    np.testing.assert_allclose(np.array(slopes) * std, [1, 1.5, -4], rtol=1e-4)


@pytest.mark.parametrize(
    "bound",
    [
        bounds.ml_pl,
        bounds.ml_am_mcallester,
        bounds.ml_am_seeger,
        partial(bounds.catoni_two_level, **TRADEOFFS),
    ],
)
def test_the_batches_of_an_epoch_average_to_the_whole_bound(bound):
    def value(rows):
        errors, kls = np.array([0.1, 0.4, 0.0, 0.2])[rows], np.array([3.0, 9, 1, 5])[rows]
        return bound(
            errors=errors, task_kls=kls, hyper_kl=2, num_samples=50, delta=0.1, num_tasks=4
        ).total

    np.testing.assert_allclose((value([0, 2]) + value([1, 3])) / 2, value([0, 1, 2, 3]), rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_the_printed_theorems_divide_their_confidence_terms_by_variances():
    k1, k2 = 1.3 / (1 - np.exp(-1.3)), 0.7 / (1 - np.exp(-0.7))
    across, within = k1 / (1.3 * 4), k1 * k2 / (0.7 * 50)
    equation_3 = (within * (0.5 + np.log(8 / 0.05)) + across * np.log(2 / 0.05)) / 0.8**2
    assert float(FORMULAS["ml_a_printed"](0, 0).total) == pytest.approx(equation_3)

    lemma = ((2 / np.sqrt(COUNTS) * (1 + np.sqrt(np.log(16 / 0.05) / 2)) + 0.1) ** 2).sum(1).mean()
    constants = lemma / 0.8**2 + 3 * 2 * (0.6 / 0.8) ** 2 + np.log(16 / 0.05)
    equation_9 = within * constants / 0.8**2 + across * np.log(2 / 0.05) / (2 * 0.6**2)
    assert float(FORMULAS["lml_printed"](0, 0).total) == pytest.approx(equation_9)


@given(st.integers(0, 999))
def test_lemma_1_bounds_the_coding_error_of_a_smooth_function(seed):
    """The sine is (1, 1/2)-Lipschitz smooth."""
    random = np.random.RandomState(seed)
    points, anchors, codes = (
        random.normal(size=(2, 1)),
        random.normal(size=(3, 1)),
        random.normal(size=(2, 3)),
    )
    codes += (1 - codes.sum(1, keepdims=True)) / 3
    bound = bounds.coding_error(
        points=points, codes=codes, anchors=anchors, lipschitz=1, smoothness=0.5
    )
    assert abs((np.sin(points) - codes @ np.sin(anchors)).mean()) <= bound.total


def test_lemma_1_is_tight_for_a_parabola_and_has_a_gradient_at_a_perfect_code():
    def bound(points):
        return bounds.coding_error(
            points=points, codes=[[0.75, 0.25]], anchors=[[0], [4]], lipschitz=9, smoothness=1
        ).total

    value, slope = jax.value_and_grad(bound)(jnp.ones((1, 1)))
    assert float(value) == 0.25 * 4**2 - 1**2
    assert np.isfinite(slope).all()


def test_a_class_mean_strays_beyond_lemma_3_less_often_than_delta():
    # φ(x) = 3x, on two equally likely inputs that are 2 apart: the mean's law is binomial.
    counts, delta = np.array([4, 50]), 0.1
    found = bounds.class_mean_error(class_counts=counts, lipschitz=3, diameter=2, delta=delta)
    beyond = 2 * binom.sf(counts * (0.5 + np.asarray(found) / 6), counts, 0.5)
    assert (beyond < delta).all()
    assert found == pytest.approx([6.218949, 1.758984], rel=1e-5)
    assert bounds.vector_mcdiarmid(sq_differences=9, delta=np.exp(-8)) == pytest.approx(9)
