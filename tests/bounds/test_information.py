from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.optimize import minimize_scalar

from metalearn import InputError, bounds

FIGURE_4 = {"task_means": np.arange(1, 13) / 13, "num_support": 15, "num_query": 5}
STEPS = {"step_sizes": [0.4, 0.1], "dim": 3, "num_tasks": 10, "variance": 0.25}


@given(
    means=st.lists(st.fractions(0, 1, max_denominator=10), min_size=1, max_size=4),
    alpha=st.fractions(0, Fraction(9, 10), max_denominator=10),
    num_tasks=st.integers(1, 30),
    num_support=st.integers(1, 6),
    num_query=st.none() | st.integers(1, 6),
)
def test_the_gap_is_below_itmi_which_is_below_mi(means, **sizes):
    exact = bounds.bernoulli_analysis(task_means=means, **sizes)
    assert -1e-12 <= exact.gap <= exact.itmi_bound.total + 1e-7
    assert exact.itmi_bound.total <= exact.mi_bound.total + 1e-7


def test_ten_thousand_tasks_reach_the_gaussian_limit():
    exact = bounds.bernoulli_analysis(alpha=0.15, num_tasks=10_000, **FIGURE_4)
    # Per task, the gap is 2v/N and the lattice index has variance (100)²·v.
    variance = 100**2 * exact.gap / 2 * 10_000**2
    assert exact.information == pytest.approx(np.log(2 * np.pi * np.e * variance) / 2, rel=1e-7)
    assert exact.task_information == pytest.approx(-np.log1p(-1e-4) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0.123456789}, "small denominator, such as '1/8'"),
        ({"alpha": 0.123456789, "num_query": None}, "small denominator"),
        ({"num_tasks": 10**7}, "Use fewer tasks"),
        ({"alpha": 1}, "below 1"),
        ({"alpha": "half"}, "not a number"),
        ({"task_probabilities": [1]}, "one probability for each"),
        ({"task_means": [2]}, "from 0 to 1"),
    ],
)
def test_bad_bernoulli_settings_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        bounds.bernoulli_analysis(**FIGURE_4 | {"alpha": 0.15, "num_tasks": 10} | change)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("information", [1e-6, 0.3, 40.0])
def test_the_numerical_dual_matches_the_closed_forms_and_their_gradients(information):
    def numerical(y, variance, limit):
        def gaussian(x):
            return variance * x**2 / 2

        return (
            bounds.inverse_dual(gaussian, information=y),
            bounds.inverse_dual(gaussian, information=y, lambda_max=limit),
            bounds.inverse_dual(
                lambda x: gaussian(x) / (1 - x / limit), information=y, lambda_max=limit
            ),
        )

    def closed(y, variance, limit):
        return (
            bounds.sub_gaussian_inverse_dual(information=y, variance=variance),
            bounds.sub_exponential_inverse_dual(information=y, variance=variance, lambda_max=limit),
            bounds.sub_gamma_inverse_dual(information=y, variance=variance, scale=1 / limit),
        )

    point = information, 0.7, 2.0
    np.testing.assert_allclose(numerical(*point), closed(*point), rtol=1e-9)
    slopes = [jax.jit(jax.jacrev(form, argnums=(0, 1, 2)))(*point) for form in (numerical, closed)]
    np.testing.assert_allclose(*slopes, rtol=1e-6, atol=1e-9)


def test_the_numerical_dual_takes_any_psi():
    np.testing.assert_allclose(
        bounds.inverse_dual(jnp.square, information=[1, 4]), [2, 4], rtol=1e-5
    )
    best = minimize_scalar(lambda x: (0.5 + np.expm1(x) - x) / x, bounds=(1e-3, 10))
    found = bounds.inverse_dual(lambda x: jnp.expm1(x) - x, information=0.5)
    assert float(found) == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.usefixtures("x64")
def test_every_bound_is_differentiable():
    def totals(x):
        joint = {"variance": 0.25, "task_variances": [0.25, 1.0], "task_probabilities": [0.3, 0.7]}
        steps = {"step_sizes": x, "noise_stds": 1 / x, "dim": 3}
        return (
            bounds.joint_mi_bound(
                information=x[0], num_tasks=4, task_informations=x, num_samples=5, **joint
            ).total,
            bounds.joint_itmi_bound(
                informations=x, sample_informations=jnp.outer(x, x), **joint
            ).total,
            bounds.noisy_iterates_bound(clip_norm=x[0], noise_stds=x, **STEPS).total,
            bounds.task_variance_information(variances=x, task_batch=3, **steps),
            bounds.noise_for_bound(bound=x[1], clip_norm=1, steps=2, **STEPS),
        )

    check_grads(jax.jit(totals), (jnp.array([0.4, 0.9]),), order=1, modes=["rev"])
    assert jax.grad(lambda y: bounds.itmi_bound(informations=y, variance=1).total)(0.0) == 0


def test_no_noise_is_infinite_and_no_steps_reveal_nothing():
    assert bounds.noisy_iterates_bound(clip_norm=1, noise_stds=[0.3, 0], **STEPS).total == np.inf
    assert bounds.noisy_iterates_bound(clip_norm=np.inf, noise_stds=1, **STEPS).total == np.inf
    assert bounds.noisy_iterates_bound(clip_norm=1, noise_stds=0, repeats=0, **STEPS).total == 0
    assert bounds.clipped_information(clip_norm=np.inf, step_sizes=0, noise_stds=1, dim=3) == 0


@given(bound=st.floats(0.01, 1), clip_norm=st.floats(0.1, 10))
def test_the_noise_for_a_bound_meets_it(bound, clip_norm):
    noise = bounds.noise_for_bound(bound=bound, clip_norm=clip_norm, steps=100, **STEPS)
    found = bounds.noisy_iterates_bound(clip_norm=clip_norm, noise_stds=noise, repeats=50, **STEPS)
    assert float(found.total) == pytest.approx(bound, rel=1e-4)


def test_a_constant_inner_step_size_counts_once_for_each_step():
    shared = {"inner_clip_norm": 2, "noise_stds": 1, "num_samples": 8, "task_variance": 1, **STEPS}
    one, each = (
        bounds.noisy_reptile_bound(
            inner_step_sizes=size, inner_noise_stds=[0.5] * 3, **shared
        ).total
        for size in (0.1, [0.1] * 3)
    )
    assert one == each


def test_the_reptile_bound_is_lemma_4_at_both_levels():
    found = bounds.noisy_reptile_bound(
        inner_clip_norm=2,
        inner_step_sizes=[0.1, 0.2],
        inner_noise_stds=0.5,
        noise_stds=1,
        num_samples=8,
        task_variance=1,
        **STEPS,
    )
    outer = 1.5 * np.log1p(np.square([0.4, 0.1]) * 0.6**2 / 3).sum()
    inner = 1.5 * np.log1p(np.square([0.1, 0.2]) * 4 / (3 * 0.25)).sum()
    assert float(found.total) == pytest.approx(np.sqrt(outer / 20) + np.sqrt(inner / 4), rel=1e-5)


@given(
    seed=st.integers(0, 999),
    tasks=st.integers(2, 6),
    noise=st.floats(0.01, 3),
    step=st.floats(0.05, 1),
)
def test_both_trajectory_informations_exceed_the_exact_one_in_a_linear_gaussian_model(
    seed, tasks, noise, step
):
    """Task i is Zᵢ ~ N(0, I), and its update is Zᵢ − U. Each coordinate of U is then linear in the
    Z's and the noises, with the coefficients that this follows."""
    random, dim, steps = np.random.RandomState(seed), 3, 8
    batch = random.randint(2, tasks + 1)
    coefficients, second_moments = np.zeros(tasks + steps), []
    for number in range(steps):
        mean_update = -coefficients
        mean_update[random.permutation(tasks)[:batch]] += 1 / batch
        second_moments.append(dim * mean_update @ mean_update)
        coefficients = (
            coefficients + step * mean_update + noise * np.eye(tasks + steps)[tasks + number]
        )
    exact = (
        dim
        / 2
        * np.log1p(np.square(coefficients[:tasks]).sum() / np.square(coefficients[tasks:]).sum())
    )
    shared = {"step_sizes": step, "noise_stds": noise, "dim": dim}
    assert exact <= bounds.second_moment_information(second_moments=second_moments, **shared)
    assert exact <= bounds.task_variance_information(
        variances=dim, task_batch=batch, repeats=steps, **shared
    )


def test_both_are_tight_for_one_very_noisy_step():
    shared = {"step_sizes": 1.0, "noise_stds": 30.0, "dim": 3}
    exact = 1.5 * np.log1p(1 / 50 / 900)
    assert float(
        bounds.second_moment_information(second_moments=3 / 50, **shared)
    ) == pytest.approx(exact, rel=1e-4)
    assert (
        exact
        < bounds.task_variance_information(variances=3, task_batch=50, **shared)
        < 1.03 * exact
    )
