"""PAC-Bayes learners that store no posteriors."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import linear_model

import metalearn
from metalearn.learners import Adaptation, LogisticRegression
from tests.helpers import NormalisedTrunk, cluster_tasks, pick, randomised

KEY = jax.random.key(0)


def test_a_step_follows_the_slope_of_the_objective_at_its_best_posteriors():
    tasks = cluster_tasks(2)
    learner = metalearn.ml_a(
        None, optax.sgd(1.0), num_tasks=None, nominal_tasks=10, hyper_penalty=0.5, weight_std=0
    )
    state = learner.init(KEY, tasks)
    state = state._replace(shared=randomised(state.shared))
    prior = np.asarray(state.shared.mean["head"], np.float64)
    value, slope = 0.2 * 0.5 * np.square(prior).sum(), 0.2 * prior
    for x, y in zip(*map(np.asarray, (tasks.support.inputs, tasks.support.targets)), strict=True):

        def objective(move, x=x, y=y):
            logits = np.c_[x, np.ones(12)] @ (prior + move.reshape(prior.shape)).T
            return -log_softmax(logits, 1)[np.arange(12), y].mean() + move @ move / 12

        best = minimize(objective, np.zeros(prior.size), tol=1e-9)
        value, slope = value + best.fun, slope - 2 / 12 * best.x.reshape(prior.shape)
    stepped, info = jax.jit(learner.step)(KEY, state, tasks.replace(id=jnp.array([10**9, 7])))
    np.testing.assert_allclose(info["objective"], value, 1e-4)
    np.testing.assert_allclose(prior - stepped.shared.mean["head"], slope, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "factory",
    [
        metalearn.lml,
        metalearn.ml_a,
        partial(metalearn.ml_am, weight_std=0.1),
        partial(metalearn.ml_pl, weight_std=0.1, complexity_weight=0.1),
    ],
    ids=["lml", "ml_a", "ml_am", "ml_pl"],
)
def test_training_ends_where_it_does_with_stored_posteriors(factory):
    tasks = cluster_tasks(8, noise=0.8)

    def ending(steps, **settings):
        optimizer = optax.adam(optax.cosine_decay_schedule(0.1, steps))
        learner = factory(None, optimizer, **settings)

        def step(state, key):
            return learner.step(key, state, tasks)

        keys = jax.random.split(KEY, steps)
        state, info = jax.jit(lambda: jax.lax.scan(step, learner.init(KEY, tasks), keys))()
        return state, {name: values[-steps // 20 :].mean() for name, values in info.items()}

    _, stored = ending(30_000, num_tasks=8)
    state, fresh = ending(2000, num_tasks=None, nominal_tasks=8)
    assert state.posteriors is state.posterior_moments is None
    np.testing.assert_allclose(fresh["objective"], stored["objective"], 0.01)
    np.testing.assert_allclose(fresh["loss"], stored["loss"], 0.1)  # Constants fill the bounds.


def test_a_trunk_moves_toward_the_posteriors_that_adapt_gives():
    tasks = cluster_tasks(2)
    adaptation = Adaptation(steps=3, optimizer=optax.sgd(0.1))
    settings = {"hyper_penalty": 0, "weight_std": 0, "adaptation": adaptation}
    learner = metalearn.ml_a(NormalisedTrunk(), optax.sgd(1.0), num_tasks=None, **settings)
    state = jax.jit(learner.init)(KEY, tasks)
    adapted = jax.jit(jax.vmap(partial(learner.adapt, KEY, state)))(tasks.support)
    moved = jax.tree.map(lambda w, p: p + (w - p).sum(0) / 6, adapted.mean, state.shared.mean)
    stepped, _ = jax.jit(learner.step)(KEY, state, tasks)
    chex.assert_trees_all_close(stepped.shared.mean, moved, atol=1e-6)


def test_an_input_that_is_nan_changes_nothing():
    tasks = cluster_tasks(2)
    support = tasks.support.replace(inputs=tasks.support.inputs.at[1, 0, 0].set(jnp.nan))
    learner = metalearn.ml_a(None, optax.sgd(1.0), num_tasks=None)
    state = learner.init(KEY, tasks)
    stepped, info = jax.jit(learner.step)(KEY, state, tasks.replace(support=support))
    assert np.isnan(info["objective"])
    chex.assert_trees_all_equal(stepped, state)


def after_a_fresh_step(penalty, tasks):
    learner = metalearn.lml(None, optax.sgd(1.0), num_tasks=None, task_penalty=penalty)
    return jnp.square(learner.step(KEY, learner.init(KEY, tasks), tasks)[0].shared.mean["head"])


def query_losses(make, penalty, tasks):
    learner, task = make(penalty), pick(tasks, 0)
    adapted = learner.adapt(KEY, learner.init(KEY, tasks), task.support)
    logits = learner.predict(adapted, task.query.inputs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, task.query.targets)


@pytest.mark.slow
@pytest.mark.parametrize(
    "measure",
    [
        after_a_fresh_step,
        partial(query_losses, LogisticRegression),
        partial(query_losses, lambda penalty: metalearn.scratch(None, task_penalty=penalty)),
    ],
    ids=["fresh", "logistic", "scratch"],
)
def test_a_gradient_reaches_the_penalty_through_the_solver(measure):
    tasks = cluster_tasks(2)
    support = tasks.support.replace(inputs=tasks.support.inputs.at[..., 0].set(0))  # A dead one.
    total = jax.value_and_grad(lambda x: measure(x, tasks.replace(support=support)).sum())
    values, slopes = jax.jit(jax.vmap(total))(jnp.array([0.8, 1.0, 1.2]))
    np.testing.assert_allclose(slopes[1], (values[2] - values[0]) / 0.4, 0.05)


@pytest.mark.parametrize("scale", [1, 30])
def test_a_new_tasks_head_is_solved_whatever_the_scale_of_its_features(scale):
    support = jax.tree.map(lambda leaf: leaf[0], cluster_tasks(1, noise=0.8).support)
    support = support.replace(inputs=scale * support.inputs, balanced=False)
    learner = metalearn.scratch(None, task_penalty=0.5)
    state = learner.init(KEY, cluster_tasks(1))
    found = jax.jit(learner.adapt)(KEY, state, support).mean["head"]
    design = np.pad(np.float64(support.inputs), [(0, 0), (0, 1)], constant_values=1)
    peer = linear_model.LogisticRegression(C=1.0, fit_intercept=False, tol=1e-9, max_iter=10_000)
    expected = peer.fit(design, support.targets).coef_
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
