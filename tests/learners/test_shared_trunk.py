"""A trunk that all tasks share, against Prototypical Networks and against finite differences."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import metalearn
from metalearn.learners import nearest_mean_prior
from tests.helpers import cluster_tasks, pick

KEY = jax.random.key(0)
TRUNK = nn.Dense(3, use_bias=False)


def shared(task_penalty, factory=metalearn.lml, **options):
    options |= {"shared_trunk": True, "task_penalty": task_penalty, "weight_std": 0.0}
    prior = nearest_mean_prior(2.0)
    return factory(TRUNK, optax.sgd(1.0), num_tasks=None, prior_predictor=prior, **options)


def test_with_no_fitting_its_step_is_that_of_a_prototypical_network():
    tasks, learner = cluster_tasks(2, noise=1.0), shared(1e6)
    state = learner.init(KEY, tasks)
    stepped, info = jax.jit(learner.step)(KEY, state, tasks)
    proto = metalearn.proto(TRUNK, optax.sgd(1.0))
    start = proto.init(KEY, tasks, state.shared.mean["trunk"])
    expected, their_info = jax.jit(proto.step)(KEY, start, tasks)
    assert info["objective"] == pytest.approx(float(their_info["objective"]), rel=1e-4)
    chex.assert_trees_all_close(stepped.shared.mean["trunk"], expected.weights["trunk"], atol=1e-4)


def test_the_trunk_descends_on_the_least_objective_of_the_queries():
    tasks, learner = cluster_tasks(1, noise=1.0), shared(3.0)
    support, query = jax.device_get((pick(tasks.support, 0), pick(tasks.query, 0)))

    def least(kernel):
        means = (support.inputs @ kernel).reshape(3, 4, 3).mean(1)
        prior = 2 * np.column_stack([means, -0.5 * np.square(means).sum(1)])
        features = np.column_stack([query.inputs @ kernel, np.ones(12)])

        def objective(move):
            logs = log_softmax(features @ (prior + move.reshape(3, 4)).T, axis=1)
            return -logs[np.arange(12), query.targets].mean() + 3 / 12 * move @ move

        return minimize(objective, np.zeros(12), tol=1e-10).fun

    state = learner.init(KEY, tasks)
    stepped, info = jax.jit(learner.step)(KEY, state, tasks)
    kernel, after = (np.float64(x.shared.mean["trunk"]["kernel"]) for x in (state, stepped))
    nudges = 1e-4 * np.eye(kernel.size).reshape(-1, *kernel.shape)
    slopes = [(least(kernel + x) - least(kernel - x)) / 2e-4 for x in nudges]
    assert info["objective"] == pytest.approx(least(kernel), rel=1e-3)
    np.testing.assert_allclose((kernel - after).ravel(), slopes, atol=0.01 * np.abs(slopes).max())


@pytest.mark.slow
@pytest.mark.parametrize("has_queries", [True, False])
def test_it_learns_to_ignore_noise_and_is_certified_as_on_its_features(has_queries):
    def noisy(tasks):
        def spoilt(examples, seed):
            noise = 3 * jax.random.normal(jax.random.key(seed), examples.inputs.shape)
            return examples.replace(inputs=jnp.concatenate([examples.inputs, noise], -1))

        return tasks.replace(support=spoilt(tasks.support, 0), query=spoilt(tasks.query, 1))

    trunk = nn.Dense(4, use_bias=False, kernel_init=nn.initializers.normal(0.05))
    learner = metalearn.lml(trunk, optax.adam(0.01), num_tasks=None, shared_trunk=True)
    tasks, task = noisy(cluster_tasks(30)), pick(noisy(cluster_tasks(1, shots=40, seed=5)), 0)
    tasks = tasks if has_queries else tasks.replace(query=None)
    state, step = learner.init(KEY, tasks), jax.jit(learner.step)
    for key in jax.random.split(KEY, 100):
        state, _ = step(key, state, tasks)
    kernel = np.abs(state.shared.mean["trunk"]["kernel"])
    assert kernel[4:].mean() < 0.2 * kernel[:4].mean()

    found = metalearn.certify(KEY, learner, state, task.support)
    features = task.support.replace(
        inputs=task.support.inputs @ found.prior.mean["trunk"]["kernel"]
    )
    heads = state._replace(shared=state.shared._replace(mean=state.shared.mean | {"trunk": {}}))
    heads = heads._replace(centre=heads.shared)
    assert found.bound == pytest.approx(
        metalearn.certify(KEY, learner.heads, heads, features).bound
    )
    chex.assert_trees_all_equal(found.posterior.mean["trunk"], state.shared.mean["trunk"])
    errors = learner.predict(found.posterior, task.query.inputs).argmax(1) != task.query.targets
    assert errors.mean() < found.bound < 0.3


@pytest.mark.parametrize(("model", "num_tasks"), [(None, None), (TRUNK, 4)])
def test_it_needs_a_model_and_fresh_tasks(model, num_tasks):
    with pytest.raises(ValueError, match="needs a model, and fresh tasks"):
        metalearn.ml_a(model, optax.sgd(1.0), num_tasks=num_tasks, shared_trunk=True)
