"""The bound on equation 1's learner, against a simulation of that learner in NumPy."""

import jax
import numpy as np
import pytest

from experiments import joint_ridge, joint_sets
from metalearn.data import LinearTasks

NOISE = 0.15


def draw(random, tasks, shape):
    """Each task's true head and its support, with the constant input last."""
    weights = random.normal(tasks.mean, tasks.spread, (*shape, len(tasks.mean)))
    inputs = random.normal(size=(*shape, tasks.num_support, len(tasks.mean)))
    targets = np.einsum("...md,...d->...m", inputs, weights)
    targets += tasks.noise_std * random.normal(size=targets.shape)
    return (
        np.concatenate([weights, np.zeros((*shape, 1))], -1),
        np.concatenate([inputs, np.ones((*targets.shape, 1))], -1),
        targets,
    )


def shrink(inputs, vectors):
    """H·vectors, where H = (S + I)⁻¹."""
    system = inputs.mT @ inputs / inputs.shape[-2] + np.eye(inputs.shape[-1])
    return np.linalg.solve(system, vectors[..., None])[..., 0]


def fit(inputs, targets, bias=0.0):
    return shrink(inputs, (inputs * targets[..., None]).mean(-2) + bias)


def outer_step(inputs, targets):
    return 4 * shrink(inputs, fit(inputs, targets)).mean(-2)


@pytest.mark.parametrize(
    ("tasks", "num_tasks"),
    [
        (joint_sets.TASKS.replace(num_support=3), 3),
        (joint_sets.TASKS.replace(num_support=30), 5),
        (LinearTasks(np.array([2.0]), spread=1.0, noise_std=0.1, num_support=2), 1),
        (LinearTasks(np.zeros(2), spread=0.0, noise_std=2.0, num_support=50), 5),
    ],
)
def test_the_closed_forms_are_above_what_they_bound(tasks, num_tasks):
    random, runs = np.random.default_rng(0), 4000
    step = outer_step(*draw(random, tasks, (runs, num_tasks))[1:])
    bias = step + NOISE * random.normal(size=step.shape)
    truth, inputs, targets = draw(random, tasks, (runs,))
    fitted = fit(inputs, targets, bias)
    head = fitted + NOISE * random.normal(size=fitted.shape)
    train = np.square(np.einsum("rmd,rd->rm", inputs, head) - targets).mean(1)
    test = tasks.noise_std**2 + np.square(head - truth).sum(1)

    simulated = joint_ridge.Moments(
        bias_signal=step.var(0).sum(),
        head_signal=np.square(fitted - (bias + truth) / 2).sum(1).mean(),
        training_loss=np.sqrt(np.square(train).mean() / 3),
        loss_square=3 * np.square(test).mean(),
    )
    ratios = np.divide(simulated, joint_ridge.moments(tasks, num_tasks, NOISE))
    assert (ratios < 1).all()
    if tasks.spread == 0:  # With label noise alone, the formulas lose little.
        assert (ratios > 0.5).all()
    assert (test - train).mean() > 0
    assert (test - train).mean() < joint_ridge.ridge_bounds(tasks, num_tasks, NOISE)["within_task"]


@pytest.mark.slow
def test_the_learner_is_the_one_that_the_bound_describes():
    learner, key = joint_ridge.noisy_ridge(NOISE), jax.random.key(0)
    tasks = joint_sets.TASKS.sample(key, np.arange(4))
    support = jax.tree.map(lambda leaf: leaf[0], tasks.support)

    def train_and_adapt(key):
        step_key, adapt_key = jax.random.split(key)
        state, _ = learner.step(step_key, learner.init(key, tasks), tasks)
        head = learner.adapt(adapt_key, state, support).weights["head"]
        return state.weights["head"]["bias"][0], head[0]

    biases, heads = jax.jit(jax.vmap(train_and_adapt))(jax.random.split(key, 4000))
    inputs = np.concatenate([tasks.support.inputs, np.ones((4, 10, 1))], -1)
    targets = np.asarray(tasks.support.targets[..., 0])
    noises = np.hstack(
        [biases - outer_step(inputs, targets), heads - fit(inputs[0], targets[0], biases)]
    )
    np.testing.assert_allclose(noises.mean(0), 0, atol=0.01)
    np.testing.assert_allclose(np.cov(noises.T) / NOISE**2, np.eye(6), atol=0.08)


@pytest.mark.slow
def test_the_experiment(tmp_path):
    found = joint_sets.main(tmp_path, runs=100, sizes=(4,), fixed=4)
    for (row,) in (found["reptile"], found["ridge"]):
        assert 0 < row["gap"] < row["bound"]
        assert row["bound"] == pytest.approx(row["environment"] + row["within_task"])
        assert row["vacuous"]
