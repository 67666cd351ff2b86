"""The hold-out certificate, and the logistic head."""

from itertools import product

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn import linear_model

import metalearn
from metalearn import Examples, InputError, certify_holdout
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import BalancedClasses
from metalearn.learners import LogisticRegression
from metalearn.models import Adapter
from tests.helpers import cluster_tasks, pick

KEY = jax.random.key(0)


def clusters(sizes, width=5, seed=0):
    random, labels = np.random.RandomState(seed), np.repeat(np.arange(len(sizes)), sizes)
    inputs = random.normal(size=(len(sizes), width))[labels] + random.normal(
        size=(len(labels), width)
    )
    return Examples(
        jnp.array(inputs), jnp.array(labels), jnp.array(labels >= 0), num_classes=len(sizes)
    )


class Careless:
    """It ignores the mask, and centres a batch of inputs on their own mean."""

    def adapt(self, key, state, support):
        return jax.nn.one_hot(
            support.targets, support.num_classes
        ).T @ support.inputs, support.inputs

    def predict(self, adapted, inputs):
        return (2 * inputs - inputs.mean(0)) @ adapted[0].T


@pytest.mark.parametrize(("ways", "each"), [(2, 1), (2, 6), (3, 4)])
@pytest.mark.parametrize("delta", [0.05, 0.5, 0.9])
def test_coverage_by_enumeration(ways, each, delta):
    count = ways * each
    outputs, problem = np.eye(ways)[[0] * count], BalancedClasses(ways=ways)
    wrong = (np.int32(np.arange(count) < errors) for errors in range(count + 1))
    found = (HeldOutScores(outputs, targets, problem).certificate(delta) for targets in wrong)
    bounds = np.array([certificate.bound for certificate in found])
    for risks in product(np.linspace(0, 1, 11), repeat=ways):
        chances = np.ones(1)
        for by_class in stats.binom.pmf(np.arange(each + 1), each, np.array(risks)[:, None]):
            chances = np.convolve(chances, by_class)
        assert chances[bounds < np.mean(risks) - 1e-12].sum() <= delta + 1e-12


@pytest.mark.parametrize("learner", [LogisticRegression(), Careless()], ids=type)
def test_the_held_out_examples_change_nothing_in_the_classifier(learner):
    support = clusters([10, 40, 12])
    found = certify_holdout(KEY, learner, {}, support)
    assert np.bincount(support.targets[found.held_out]).tolist() == [6, 6, 6]
    logits = found.predict(support.inputs)
    np.testing.assert_allclose(found.predict(support.inputs[:1]), logits[:1], rtol=1e-5)
    errors = (logits.argmax(1) != support.targets)[found.held_out].sum()
    assert found.bound == pytest.approx(stats.beta.ppf(0.95, errors + 1, 18 - errors))

    changed = support.replace(inputs=jnp.where(found.held_out[:, None], 1e3, support.inputs))
    other = certify_holdout(KEY, learner, {}, changed)
    chex.assert_trees_all_equal((found.adapted, found.offsets), (other.adapted, other.offsets))
    assert (other.errors, other.vacuous) == (12, True)


def test_what_cannot_be_certified_is_refused():
    support, learner = pick(cluster_tasks(), 0).support, LogisticRegression()
    transductive = metalearn.proto(Adapter(), optax.sgd(0.1), transductive=True)
    for arguments, options, message in (
        ((transductive, {}, support), {}, "transductive"),
        ((learner, {}, clusters([1, 4])), {}, "has 1 of the 2"),
        ((learner, {}, support), {"seen_inputs": support.inputs[:1]}, "already seen 1"),
    ):
        with pytest.raises(NoCertificateError, match=message):
            certify_holdout(KEY, *arguments, **options)
    with pytest.raises(InputError, match="delta must be"):
        certify_holdout(KEY, learner, {}, support, delta=1)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e25])
def test_the_logistic_head_is_scikit_learns_at_any_scale(scale):
    support, learner = clusters([8, 30, 14]).replace(balanced=True), LogisticRegression(0.5)
    inputs, weights = np.asarray(support.inputs, float), np.asarray(support.weights(), float)
    centred = inputs - np.average(inputs, 0, weights)
    features = centred / np.sqrt(np.average(np.square(centred).sum(1), weights=weights))
    count = 3**2 / (1 / 8 + 1 / 30 + 1 / 14)
    reference = linear_model.LogisticRegression(
        C=count / 52 / 0.5, class_weight="balanced", tol=1e-8
    )
    expected = reference.fit(features, support.targets).predict_proba(features)
    fitted = jax.jit(learner.adapt)(KEY, {}, support.replace(inputs=scale * support.inputs))
    found = jax.nn.softmax(learner.predict(fitted, scale * support.inputs))
    np.testing.assert_allclose(found, expected, atol=5e-3)
