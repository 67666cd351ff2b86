"""What the step functions make of input that is wrong, or only unusual."""

from dataclasses import replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import Examples
from metalearn.learners import Adaptation, InnerLoop, query_trained_lml
from metalearn.learners.interface import mean_loss
from metalearn.models import MLP
from metalearn.models.network import init_trunk, measure_features
from metalearn.training import train
from tests.helpers import cluster_tasks, pick

KEY = jax.random.key(0)
TASKS = cluster_tasks()
LEARNERS = {
    "lml": metalearn.lml(None, optax.sgd(0.1), num_tasks=4, adaptation=Adaptation(steps=2)),
    "on_queries": query_trained_lml(optax.sgd(0.1), adaptation=Adaptation(steps=2)),
    "maml": metalearn.maml(None, optax.sgd(0.1)),
}


@pytest.mark.parametrize(
    "loss",
    [
        optax.huber_loss,
        lambda outputs, targets: optax.huber_loss(outputs, targets).sum(-1),
        lambda outputs, targets: optax.huber_loss(outputs[:, 0], targets),
    ],
    ids=["broadcasts", "broadcasts and sums", "takes flat targets"],
)
def test_flat_regression_targets_are_paired_with_their_own_outputs(loss):
    outputs, targets = jnp.array([[0.0], [1.0], [5.0]]), jnp.array([0.5, 1.0, 2.0])
    examples = Examples(outputs, targets, jnp.ones(3, bool), num_classes=1)
    assert mean_loss(loss, outputs, examples) == pytest.approx((0.125 + 0 + 2.5) / 3)


def test_targets_that_fit_the_outputs_only_by_chance_are_refused():
    examples = Examples(jnp.eye(3), jnp.ones(3), jnp.ones(3, bool), num_classes=3)
    with pytest.raises(ValueError, match="broadcasts outputs"):
        mean_loss(optax.huber_loss, jnp.eye(3), examples)


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_a_label_that_is_no_class_raises_or_gives_nan(learner):
    state, step, adapt = learner.init(KEY, TASKS), jax.jit(learner.step), jax.jit(learner.adapt)
    for label in (-1, 3):
        support = TASKS.support.replace(targets=TASKS.support.targets.at[0, 0].set(label))
        with pytest.raises(ValueError, match=f"from 0 to 2.* is {label}"):
            learner.step(KEY, state, TASKS.replace(support=support))
        with pytest.raises(ValueError, match="from 0 to 2"):
            learner.adapt(KEY, state, pick(support, 0))
        stepped, info = step(KEY, state, TASKS.replace(support=support))
        chex.assert_trees_all_equal(stepped, state)
        assert np.isnan(info["objective"])
        assert np.isnan(
            learner.predict(adapt(KEY, state, pick(support, 0)), jnp.ones((1, 4)))
        ).all()


def test_the_loop_does_not_blame_the_rate_for_a_first_step():
    learner = LEARNERS["maml"]
    tasks = TASKS.replace(query=TASKS.query.replace(targets=TASKS.query.targets + 1))
    with pytest.raises(FloatingPointError, match="that labels run from 0"):
        train(
            KEY, learner.step, learner.init(KEY, tasks), sample=lambda *x: x[2], data=tasks, steps=2
        )


class ScalesItsPixels(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(3, name="dense")(images / 255)


class ReadsFloats(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(3, name="dense")(images)


@pytest.mark.parametrize("trunk", [ReadsFloats(), ScalesItsPixels()])
def test_pixels_are_scaled_exactly_once(trunk):
    pixels = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
    params, _ = init_trunk(KEY, trunk, pixels)
    features, _ = measure_features(trunk, params, pixels)
    np.testing.assert_allclose(features, pixels / 255 @ params["dense"]["kernel"], atol=1e-6)


def test_an_embedding_still_gets_its_bytes():
    tokens, trunk = np.uint8([[2], [0]]), nn.Embed(3, 4)
    params, _ = init_trunk(KEY, trunk, tokens)
    features, _ = measure_features(trunk, params, tokens)
    np.testing.assert_array_equal(features, np.asarray(params["embedding"])[[2, 0]])


def test_maml_learns_through_an_inner_adam():
    inner = InnerLoop(steps=2, optimizer=optax.adam(0.1))
    learner = metalearn.maml(MLP((8,)), optax.adam(0.02), inner=inner)
    state, step, objectives = learner.init(KEY, TASKS), jax.jit(learner.step), []
    for _ in range(30):
        state, info = step(KEY, state, TASKS)
        objectives.append(info["objective"])
    chex.assert_tree_all_finite(state)
    assert objectives[-1] < 0.7 * objectives[0]


@pytest.mark.parametrize("name", ["lml", "maml"])
def test_a_gradient_that_is_not_finite_is_reported_and_not_applied(name):
    def steep(outputs, targets):
        return jnp.sqrt(jnp.square(outputs - jax.lax.stop_gradient(outputs)).sum(-1))

    fomaml = metalearn.fomaml(None, optax.sgd(0.1), loss=steep, inner=InnerLoop(steps=0))
    learner = replace(LEARNERS["lml"], loss=steep) if name == "lml" else fomaml
    stepped, info = jax.jit(learner.step)(KEY, state := learner.init(KEY, TASKS), TASKS)
    assert np.isnan(info["objective"])
    chex.assert_trees_all_equal(stepped, state)


def test_balanced_examples_weigh_each_class_equally():
    targets = jnp.array([0] * 18 + [1, 1, 7])
    examples = Examples(targets, targets, targets < 3, num_classes=3, balanced=True)
    assert examples.average(jnp.where(targets == 1, 3.0, 1.0)) == pytest.approx(2)
    assert examples.effective_count() == pytest.approx(4 / (1 / 18 + 1 / 2))
    drawn = jax.vmap(lambda key: examples.subsample(key, 1).targets)(jax.random.split(KEY, 2000))
    assert drawn.mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("first", "wants_bytes"),
    [
        (lambda x: (x - 128.0) / 128, True),
        (lambda x: x / np.full(3, 255.0), True),
        (lambda x: 2.0 * x[:, ::-1][:, ::-1] * (1 / 256), True),
        (lambda x: (x - jnp.array([124.0, 116, 104])) / 58, True),
        (lambda x: jnp.arange(256.0)[x.astype(int)], True),
        (lambda x: (x * 255.0 - 124) / 58, False),
        (lambda x: (x - 0.5) / 0.25, False),
        (lambda x: jnp.tanh(x) / 255, False),
    ],
)
def test_a_trunk_gets_bytes_if_it_starts_by_scaling_them(first, wants_bytes):
    pixels = jnp.array([[0, 128, 255]], jnp.uint8)
    features, _ = measure_features(nn.Sequential([first]), {}, pixels)
    np.testing.assert_allclose(features, first(pixels if wants_bytes else pixels / 255), atol=1e-6)
