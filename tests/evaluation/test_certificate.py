from dataclasses import replace
from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import binom, norm

import metalearn
from metalearn.evaluation import CertificateOptions, NoCertificateError, gibbs_error
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.evaluation.posterior import split_support
from metalearn.learners import Adaptation
from tests.helpers import NormalisedTrunk, cluster_tasks, examples_of, pick, randomised

KEY = jax.random.key(0)
TASKS = cluster_tasks(ways=2, shots=20, noise=1.0)
SUPPORT = pick(TASKS.support, 0)
OPTIONS = CertificateOptions(prior_fraction=0.3, noise=(0.3,), draws=2000)


@cache
def trained(adapted=False, factory=metalearn.lml):
    model = NormalisedTrunk() if adapted else None
    learner = factory(
        model, optax.sgd(1.0), num_tasks=4, adaptation=Adaptation(steps=20), weight_std=0.1
    )
    state = jax.jit(learner.init)(KEY, TASKS)
    return learner, state._replace(shared=randomised(state.shared))


def kl_inverse(error, budget):
    return brentq(
        lambda p: rel_entr(error, p) + rel_entr(1 - error, 1 - p) - budget,
        error,
        1 - 1e-15,
        xtol=1e-14,
    )


def kl_between(posterior, prior):
    flat = [
        np.concatenate([np.float64(leaf).ravel() for leaf in jax.tree.leaves(part)])
        for part in (posterior.mean, posterior.std, prior.mean, prior.std)
    ]
    mean, std, prior_mean, prior_std = flat
    return (
        np.log(prior_std / std) + (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - 0.5
    ).sum()


def two_class_errors(posterior, examples):
    mean, std = np.float64(posterior.mean["head"]), np.float64(posterior.std["head"])
    design = np.c_[examples.inputs, np.ones(len(examples.inputs))]
    margins = design @ (mean[1] - mean[0]) * (2 * np.asarray(examples.targets) - 1)
    return norm.sf(margins / np.sqrt(design**2 @ (std**2).sum(0)))


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (metalearn.lml, replace(OPTIONS, tradeoff=0.6)),
        (metalearn.lml, replace(OPTIONS, form="kl", noise=(0.1, 0.3, 1.0), fit_prior=False)),
        (metalearn.ml_am, replace(OPTIONS, form="kl", prior_fraction=0)),
    ],
)
def test_an_exact_certificate_can_be_recomputed_in_float64_from_its_gaussians(factory, options):
    found = metalearn.certify(KEY, *trained(factory=factory), SUPPORT, options)
    count = 40 - 2 * round(20 * options.prior_fraction)
    assert found.certified.sum() == count
    error = two_class_errors(found.posterior, SUPPORT)[found.certified].mean()
    kl = kl_between(found.posterior, found.prior)
    cost = kl + np.log(len(options.noise) / 0.05)
    expected = (1 - np.exp(-0.6 * error - cost / count)) / (1 - np.exp(-0.6))
    if options.form == "kl":
        expected = kl_inverse(error, (cost + np.log(2 * np.sqrt(count))) / count)
    assert (found.bound, found.kl, found.terms["empirical"]) == pytest.approx(
        (expected, kl, error), rel=1e-9
    )
    assert sum(found.terms.values()) == pytest.approx(found.bound)
    assert found.vacuous == (found.bound >= 0.5) == ("vacuous" in str(found))


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.uint8, 1 / 255), (np.int16, 1), (np.float16, 1), (jnp.bfloat16, 1)]
)
def test_narrow_inputs_are_widened_before_they_are_squared(dtype, scale):
    largest = 255 if dtype == np.uint8 else 999
    inputs = np.clip(largest * (0.5 + np.asarray(SUPPORT.inputs) / 6), 0, largest).astype(dtype)
    found = metalearn.certify(KEY, *trained(), SUPPORT.replace(inputs=inputs), OPTIONS)
    errors = two_class_errors(found.posterior, SUPPORT.replace(inputs=scale * inputs.astype(float)))
    assert found.terms["empirical"] == pytest.approx(errors[found.certified].mean(), rel=1e-5)


def test_the_kl_cap_holds():
    free, capped = (
        metalearn.certify(KEY, *trained(), SUPPORT, replace(OPTIONS, kl_cap=cap))
        for cap in (None, 0.01)
    )
    assert 0 < capped.kl <= 0.01 < free.kl


def test_inputs_that_would_slip_past_the_checks_are_refused():
    with pytest.raises(metalearn.InputError, match="booleans"):
        metalearn.certify(KEY, *trained(), SUPPORT.replace(mask=SUPPORT.mask.astype(int)))
    with pytest.raises(metalearn.InputError, match="same form"):
        metalearn.certify(KEY, *trained(), SUPPORT, seen_inputs=SUPPORT.inputs.astype(np.uint8))
    with pytest.raises(metalearn.InputError, match="num_models"):
        metalearn.evaluation.certify_heldout_tasks([0.1], ways=2, num_models=0.1)


def test_the_posterior_lowers_the_certificate_and_the_hold_out_is_binomial():
    learner, state = trained()
    found = metalearn.certify(KEY, learner, state, SUPPORT, replace(OPTIONS, tradeoff=0.6))
    error = two_class_errors(found.prior, SUPPORT)[found.certified].mean()
    assert found.bound < (1 - np.exp(-0.6 * error - np.log(20) / 28)) / (1 - np.exp(-0.6)) - 1e-3
    wrong = learner.predict(found.prior, SUPPORT.inputs).argmax(-1) != SUPPORT.targets
    assert binom.cdf(wrong[found.certified].sum(), 28, found.holdout_bound) == pytest.approx(0.05)
    assert binomial_upper_bound(7, 7, 0.05) == 1


@pytest.mark.slow
def test_a_random_trunk_pays_for_its_draws_inside_delta():
    learner, state = trained(adapted=True)
    found = metalearn.certify(KEY, learner, state, SUPPORT, OPTIONS)
    error, kl = found.terms["empirical"], kl_between(found.posterior, found.prior)
    upper, tradeoff = (
        kl_inverse(error, np.log(2 / 0.01) / 2000),
        np.sqrt(10 * (1 + np.log(20)) / 28),
    )
    expected = (1 - np.exp(-tradeoff * upper - (kl + np.log(1 / 0.04)) / 28)) / (
        1 - np.exp(-tradeoff)
    )
    assert (found.bound, found.delta) == pytest.approx((expected, 0.05))

    def errors(key):
        drawn = found.posterior.replace(mean=found.posterior.sample(key))
        wrong = learner.predict(drawn, SUPPORT.inputs).argmax(-1) != SUPPORT.targets
        estimate = gibbs_error(key, learner, found.posterior, SUPPORT.replace(mask=found.certified))
        return wrong[found.certified].mean(), estimate

    counted, estimated = np.mean(jax.jit(jax.vmap(errors))(jax.random.split(KEY, 4000)), axis=1)
    assert (error, estimated) == pytest.approx((counted, counted), abs=0.012)


@pytest.mark.parametrize(
    ("adapted", "options"),
    [
        (False, replace(OPTIONS, tradeoff=0.6)),
        (True, OPTIONS),
        (True, replace(OPTIONS, head_only=True)),
    ],
    ids=["frozen", "adapted", "head-only"],
)
def test_the_certified_samples_move_nothing_but_the_posterior(adapted, options):
    def certify_with_changed(rows):
        inputs = np.where(rows[:, None], 3 - 2 * np.asarray(SUPPORT.inputs), SUPPORT.inputs)
        return metalearn.certify(
            KEY, *trained(adapted), examples_of(inputs, SUPPORT.targets, 2), options
        )

    before = certify_with_changed(np.zeros(40, bool))
    after = certify_with_changed(before.certified)
    chex.assert_trees_all_equal(after.prior, before.prior)
    chex.assert_trees_all_equal(after.posterior.statistics, before.prior.statistics)
    assert bool(jax.tree.leaves(before.prior.statistics)) == adapted
    assert not np.allclose(after.posterior.mean["head"], before.posterior.mean["head"])
    if options.head_only:
        chex.assert_trees_all_equal(after.posterior.mean["trunk"], before.prior.mean["trunk"])
        assert after.terms["monte_carlo"] == 0
    # The prior part does reach the prior, so the test above can fail.
    assert not np.allclose(
        certify_with_changed(~before.certified).prior.mean["head"], before.prior.mean["head"]
    )


split = jax.jit(split_support, static_argnums=2)


@given(
    seed=st.integers(0, 999),
    dropped=st.integers(0, 18),
    fraction=st.sampled_from([0, 0.01, 0.5, 0.99]),
)
def test_the_split_certifies_equally_many_of_each_class(seed, dropped, fraction):
    support = SUPPORT.replace(mask=np.arange(40) >= dropped)
    prior_part, certified = (
        np.asarray(part.mask) for part in split(jax.random.key(seed), support, fraction)
    )
    np.testing.assert_array_equal(prior_part.astype(int) + certified, support.mask)
    assert certified[:20].sum() == certified[20:].sum() >= 1
    assert prior_part[:20].any() == (fraction > 0)


def test_the_split_is_not_in_file_order():
    masks = jax.vmap(lambda key: split(key, SUPPORT, 0.5)[1].mask)(jax.random.split(KEY, 1000))
    np.testing.assert_allclose(masks.mean(0), 0.5, atol=0.06)


def test_each_broken_assumption_is_named():
    learner, state = trained()

    def reason(learner=learner, support=SUPPORT, seen_inputs=None, **options):
        with pytest.raises(NoCertificateError) as refusal:
            metalearn.certify(
                KEY, learner, state, support, CertificateOptions(**options), seen_inputs=seen_inputs
            )
        return str(refusal.value)

    assert "has 1 of the 2 examples" in reason(support=SUPPORT.take(jnp.array([0, 20])))
    assert "transductive" in reason(replace(learner, transductive=True))
    assert "already seen 3 of these" in reason(seen_inputs=SUPPORT.inputs[5:8])
    assert "see every sample" in reason(prior_fraction=1)
    assert "statistics" in reason(trained(adapted=True)[0], prior_fraction=0)
    assert "no prior" in reason(object())
    assert "0-1 error" in reason(support=SUPPORT.replace(targets=SUPPORT.targets + 1))


@pytest.mark.parametrize("options", [{"delta": 5}, {"noise": ()}, {"noise": (0,)}, {"form": "x"}])
def test_bad_options_are_refused(options):
    with pytest.raises(metalearn.InputError, match=next(iter(options))):
        CertificateOptions(**options)


def test_a_diverged_posterior_gets_no_number():
    support = SUPPORT.replace(inputs=SUPPORT.inputs * np.nan)
    with pytest.raises(FloatingPointError, match="isn't finite"):
        metalearn.certify(KEY, *trained(), support, replace(OPTIONS, tradeoff=0.6))


@pytest.mark.parametrize(
    ("errors", "count", "expected"),
    [
        (0, 15, (0.181036272522, 1 / 15)),
        (3, 50, (0.147837176364, 0.08)),
        (23, 125, (0.250489465185, 0.192)),
    ],
)
def test_the_hold_out_bounds_values(errors, count, expected):
    assert [binomial_upper_bound(errors, count, delta) for delta in (0.05, 0.5)] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("delta", [0.05, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("each", [1, 2, 5])
def test_the_hold_out_bound_covers_two_classes_of_any_risks(delta, each):
    counts, risks = np.arange(each + 1), np.linspace(0, 1, 101)
    bounds = np.array(
        [[binomial_upper_bound(a + b, 2 * each, delta) for a in counts] for b in counts]
    )
    chances = binom.pmf(counts, each, risks[:, None])
    fails = bounds < (risks[:, None] + risks)[..., None, None] / 2 - 1e-12
    assert np.einsum("pa,qb,pqab->pq", chances, chances, fails).max() <= delta + 1e-12


@pytest.mark.parametrize(
    ("delta", "words"), [(0.05, "95%"), (1e-7, "99.99999%"), (1e-30, "1 − 1e-30")]
)
def test_a_confidence_is_never_rounded_up(delta, words):
    found = metalearn.evaluation.certify_heldout_tasks([0.1], ways=2, delta=delta)
    assert str(found).startswith(f"With {words} confidence, ")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_trunk_in_half_precision_is_refused(dtype):
    learner = metalearn.scratch(metalearn.models.MLP((3,), dtype=jnp.dtype(dtype)))
    with pytest.raises(NoCertificateError, match=f"computes in {dtype}"):
        metalearn.certify(KEY, learner, learner.init(KEY, TASKS), SUPPORT)
