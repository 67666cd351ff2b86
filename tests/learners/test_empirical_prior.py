"""Equation 6's prior predictor, and Lemma 1, which ties G·V to it."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import bounds
from metalearn.evaluation import accuracy
from metalearn.learners import empirical_prior, lcc_prior
from tests.helpers import ANCHORS, WIDTH, cluster_tasks, pick, randomised

KEY, SHAPE = jax.random.key(0), (3, WIDTH + 1)


@pytest.fixture(scope="module")
def support():
    return pick(cluster_tasks().support, 0)


def random_params(predictor, support):
    return randomised(jax.jit(predictor.init, static_argnums=2)(KEY, support, SHAPE))


def phi(params, points, activation=np.tanh):
    for layer in params["hidden"].values():
        points = activation(points @ layer["kernel"] + layer["bias"])
    return points @ params["output"][:-1] + params["output"][-1]


def test_each_row_is_its_class_mean_of_the_network(support):
    predictor = empirical_prior(widths=(7, 5))
    params = random_params(predictor, support)
    expected = phi(params, support.inputs).reshape(3, 4, -1).mean(1)
    np.testing.assert_allclose(predictor.predict(params, support, SHAPE), expected, atol=1e-5)


def test_order_and_padding_change_neither_the_prior_nor_its_gradient(support):
    predictor = empirical_prior(widths=(5,))
    params = random_params(predictor, support)
    mixed = support.take(np.random.RandomState(0).permutation(15) % 12)
    is_real = np.random.RandomState(0).permutation(15) < 12
    mixed = mixed.replace(inputs=jnp.where(is_real[:, None], mixed.inputs, jnp.nan), mask=is_real)

    @jax.jit
    def head_and_gradient(examples):
        head, pull_back = jax.vjp(lambda p: predictor.predict(p, examples, SHAPE), params)
        return head, pull_back(head)

    chex.assert_trees_all_close(head_and_gradient(mixed), head_and_gradient(support), atol=1e-5)


def test_lemma_1_is_an_equality_for_a_square_between_two_anchors(support):
    # φ(x) = x² has β = 1. Exact codes leave only the lemma's second term, so α plays no part.
    points, anchors = np.linspace(0.1, 0.9, 12)[:, None], np.array([[0.0], [1.0]])
    support = support.replace(inputs=points, codes=np.hstack([1 - points, points]))
    layer = {"kernel": np.ones((1, 1)), "bias": np.zeros(1)}
    params = {"hidden": {"Dense_0": layer}, "output": np.array([[1.0, 0.0], [0.0, 0.0]])}
    exact = empirical_prior(widths=(1,), activation=jnp.square).predict(params, support, (3, 2))
    coded = lcc_prior().predict(phi(params, anchors, np.square), support, (3, 2))
    bound = bounds.coding_error(
        points=points[:4], codes=support.codes[:4], anchors=anchors, lipschitz=2, smoothness=1
    )
    assert np.linalg.norm(exact[0] - coded[0]) == pytest.approx(float(bound.total), rel=1e-5)


def test_a_network_with_known_constants_obeys_lemma_1(support):
    predictor = empirical_prior(widths=(1,), activation=jnp.sin)
    params = random_params(predictor, support)
    # For b·sin(a·x + c), α = ‖b‖·‖a‖ and β = ‖b‖·‖a‖²/2.
    a, b = map(np.linalg.norm, (params["hidden"]["Dense_0"]["kernel"], params["output"][0]))
    coded = lcc_prior().predict(phi(params, ANCHORS, np.sin), support, SHAPE)
    distances = np.linalg.norm(predictor.predict(params, support, SHAPE) - coded, axis=1)
    for distance, rows in zip(distances, np.arange(12).reshape(3, 4), strict=True):
        bound = bounds.coding_error(
            points=support.inputs[rows],
            codes=support.codes[rows],
            anchors=ANCHORS,
            lipschitz=b * a,
            smoothness=b * a**2 / 2,
        )
        assert 0 < distance < bound.total


def test_exact_codes_give_an_affine_network_exactly(support):
    support, predictor = support.replace(inputs=support.codes @ ANCHORS), empirical_prior(widths=())
    params = random_params(predictor, support)
    coded = lcc_prior().predict(phi(params, ANCHORS), support, SHAPE)
    np.testing.assert_allclose(predictor.predict(params, support, SHAPE), coded, atol=1e-5)


@pytest.mark.slow
def test_lml_learns_it_without_codes():
    old, new = (cluster_tasks(30, seed=seed) for seed in (0, 1))
    old, new = (tasks.replace(support=tasks.support.replace(codes=None)) for tasks in (old, new))
    learner = metalearn.lml(
        None, optax.adam(0.03), num_tasks=30, prior_predictor=empirical_prior(widths=(16,))
    )
    state, step = jax.jit(learner.init)(KEY, old), jax.jit(learner.step)
    for key in jax.random.split(KEY, 100):
        state, _ = step(key, state, old)

    def score(task):
        prior = learner.prior(state, task.support)
        return accuracy(learner.predict(prior, task.query.inputs), task.query)

    assert jax.jit(jax.vmap(score))(new).mean() > 0.85
