"""Certificates fail no more often than δ allows, in environments whose true risk is known."""

import jax
import numpy as np
import optax
import pytest
from scipy.stats import norm

import metalearn
from metalearn import Examples, Task
from metalearn.evaluation import (
    CertificateOptions,
    certify_environment,
    certify_heldout_tasks,
    certify_unseen_classes,
    posterior,
    task_certificate,
)
from metalearn.evaluation.task_certificate import conclude, gather_evidence
from metalearn.learners import Adaptation
from tests.helpers import pick

KEY = jax.random.key(0)
WIDTH, ATOMS, SHOTS = 12, 100, 20
ADAPTATION = Adaptation(steps=20)


def environment(count, seed, *, random_labels=False, shared_direction=0.0):
    """Two-class tasks, and the equally likely points [tasks, 2, ATOMS, WIDTH] of each class."""
    random = np.random.RandomState(seed)
    atoms = random.normal(size=(count, 2, ATOMS, WIDTH)) + 0.4 * random.normal(
        size=(count, 2, 1, WIDTH)
    )
    atoms[:, :, :, 0] += shared_direction * np.array([[-1], [1]])
    if random_labels:
        atoms[:, 1] = atoms[:, 0]
    picks = random.randint(ATOMS, size=(count, 2, SHOTS, 1))
    inputs = np.take_along_axis(atoms, picks, axis=2).reshape(count, -1, WIDTH).astype(np.float32)
    targets = np.tile(np.repeat([0, 1], SHOTS), (count, 1))
    # Codes of any kind will do, as long as each is a function of its own point.
    codes = np.concatenate([inputs, 1 - inputs.sum(-1, keepdims=True)], axis=-1)
    support = Examples(inputs, targets, np.ones(targets.shape, bool), codes, num_classes=2)
    return Task(np.arange(count), support), atoms


def true_risks(posteriors, atoms):
    means, stds = np.float64(posteriors.mean["head"]), np.float64(posteriors.std["head"])
    design = np.concatenate([atoms, np.ones((*atoms.shape[:-1], 1))], axis=-1)
    margins = np.einsum("tcaw,tw->tca", design, means[:, 1] - means[:, 0]) * [[-1], [1]]
    variances = np.einsum("tcaw,tkw->tca", design**2, stds**2)
    return norm.sf(margins / np.sqrt(variances)).mean((1, 2))


def meta_train(learner, state, tasks, steps):
    return jax.lax.scan(
        lambda state, key: learner.step(key, state, tasks), state, jax.random.split(KEY, steps)
    )[0]


@pytest.fixture(scope="module")
def lml():
    learner = metalearn.lml(None, optax.adam(0.05), num_tasks=50, adaptation=ADAPTATION)
    tasks, _ = environment(50, seed=1)
    return learner, meta_train(learner, learner.init(KEY, tasks), tasks, 100)


def certify_many(learner, state, tasks, options):
    shape = posterior.SplitShape.of(pick(tasks.support, 0), options.prior_fraction)
    gather = jax.vmap(lambda key, each: gather_evidence(key, learner, state, each, options, shape))
    evidence = jax.device_get(jax.jit(gather)(jax.random.split(KEY, len(tasks.id)), tasks.support))
    rows = (jax.tree.map(lambda leaf, row=row: leaf[row], evidence) for row in tasks.id)
    return evidence.posterior, np.array([conclude(row, options).bound for row in rows])


@pytest.mark.parametrize("random_labels", [False, True], ids=["real labels", "random labels"])
@pytest.mark.parametrize(
    "options",
    [
        CertificateOptions(),
        pytest.param(
            CertificateOptions(delta=0.3, noise=(0.1, 1.0), form="kl", fit_prior=False),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["default", "kl grid"],
)
def test_task_certificates_cover_the_true_gibbs_risk(lml, options, random_labels):
    tasks, atoms = environment(1000, seed=2, random_labels=random_labels)
    posteriors, bounds = certify_many(*lml, tasks, options)
    risks = true_risks(posteriors, atoms)
    assert (risks > bounds).mean() <= options.delta
    if random_labels:
        np.testing.assert_allclose(risks, 0.5)
    else:
        assert (bounds < 0.5).mean() > 0.3


def test_that_test_catches_a_prior_that_saw_the_certified_samples(lml, monkeypatch):
    def leaky_split(key, support, fraction):
        certified = posterior.split_support(key, support, fraction)[1]
        return certified, certified

    monkeypatch.setattr(task_certificate, "split_support", leaky_split)
    tasks, atoms = environment(200, seed=2, random_labels=True)
    posteriors, bounds = certify_many(*lml, tasks, CertificateOptions())
    assert (true_risks(posteriors, atoms) > bounds).mean() > 0.2


def test_held_out_certificates_cover_their_own_populations():
    """An episode's risk is the mean hardness of its two classes, which is 1 with chance 1/4."""
    random, delta, failures = np.random.RandomState(0), 0.1, []
    for _ in range(200):
        hardness = random.uniform(size=60) < 0.25
        pairs = random.uniform(size=(300, 60)).argsort(1)[:, :2]
        errors = random.binomial(1, hardness[pairs].mean(1))
        pool = certify_heldout_tasks(errors, ways=2, delta=delta).bound
        unseen = certify_unseen_classes(errors, ways=2, num_classes=60, delta=delta).bound
        failures.append([pool < hardness.mean(), unseen < 0.25, pool < 0.25])
    on_pool, on_unseen, pool_misread_as_unseen = np.mean(failures, axis=0)
    assert max(on_pool, on_unseen) <= delta < pool_misread_as_unseen


@pytest.mark.parametrize("seeds", [3, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_environment_certificate_covers_new_tasks_and_needs_a_centred_hyperprior(seeds):
    learner = metalearn.ml_a(
        None, optax.adam(0.01), num_tasks=200, hyper_std=0.1, adaptation=ADAPTATION
    )
    options = CertificateOptions(prior_fraction=0, noise=(0.2,), steps=10, delta=0.1, kl_cap=3)
    train = jax.jit(meta_train, static_argnums=(0, 3))
    other_tasks, _ = environment(200, seed=0, shared_direction=1.5)
    informed = train(learner, learner.init(KEY, other_tasks), other_tasks, 300)
    uncentred = certify_environment(KEY, learner, informed, other_tasks, options)
    assert uncentred.vacuous
    hopeless = certify_environment(KEY, learner, informed, other_tasks, options, hyper_std=1e-3)
    assert (hopeless.bound, hopeless.vacuous) == (1, True)

    new_tasks, atoms = environment(500, seed=99, shared_direction=1.5)

    @jax.jit
    def base_learner(state):
        def learn(key, support):
            noise_key, key = jax.random.split(key)
            head = state.shared.mean["head"] + 0.1 * jax.random.normal(noise_key, (2, WIDTH + 1))
            drawn = state._replace(shared=state.shared._replace(mean={"trunk": {}, "head": head}))
            prior, move = posterior.minimise_certificate(
                key, learner, learner.prior(drawn, support), support, options
            )
            return move.apply(prior)

        return jax.vmap(learn)(jax.random.split(KEY, 500), new_tasks.support)

    bounds, risks = [], []
    for seed in range(1, seeds + 1):
        tasks, _ = environment(200, seed, shared_direction=1.5)
        state = train(learner, informed.recentred(), tasks, 5)
        found = certify_environment(jax.random.key(seed), learner, state, tasks, options, draws=500)
        assert sum(found.terms.values()) == pytest.approx(found.bound)
        bounds.append(found.bound)
        risks.append(true_risks(base_learner(state), atoms).mean())
    assert np.mean(np.greater(risks, bounds)) <= options.delta
    assert max(bounds) < 0.5

    # The jointly trained posteriors play no part.
    wiped = state._replace(posteriors=jax.tree.map(lambda leaf: leaf * np.nan, state.posteriors))
    done = []
    again = certify_environment(
        jax.random.key(seed), learner, wiped, tasks, options, draws=500, progress=done.append
    )
    assert (again, done) == (found, list(range(100, 501, 100)))
