"""Dropout, stock batch norm, pre-trained variables and NNX, in the step functions."""

from itertools import pairwise

import chex
import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import metalearn
from metalearn import training
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.learners import Adaptation, InnerLoop
from metalearn.models import ResNet12, UnitLength, fixed_features, init_trunk, measure_features
from metalearn.models.network import pretraining_features
from tests.helpers import cluster_tasks, pick
from tests.models.own_trunks import AlwaysTraining, InSetup, Stateful, StatefulWithFlag, Stock

KEY, OTHER_KEY = jax.random.split(jax.random.key(0))
TASKS = cluster_tasks()
TASK = pick(TASKS, 0)
INPUTS = TASK.support.inputs
TRUNKS = [Stock, InSetup, AlwaysTraining, Stateful, StatefulWithFlag]
LEARNERS = {
    "lml": lambda trunk, **more: metalearn.lml(
        trunk, optax.sgd(0.1), num_tasks=4, adaptation=Adaptation(steps=2), **more
    ),
    "maml": lambda trunk, **more: metalearn.maml(
        trunk, optax.sgd(0.1), inner=InnerLoop(steps=2), **more
    ),
}


def pretrained():
    variables = Stock().init(KEY, INPUTS, train=False)
    statistics = {"mean": jnp.linspace(-1, 1, 6), "var": jnp.linspace(0.5, 2, 6)}
    return variables | {"batch_stats": {"BatchNorm_0": statistics}}


@pytest.mark.parametrize("kind", TRUNKS)
def test_dropout_needs_a_key_and_no_row_depends_on_another(kind):
    params, statistics = init_trunk(KEY, trunk := kind(), INPUTS)

    def features(inputs, key=None):
        return measure_features(trunk, params, inputs, statistics=statistics, dropout_key=key)[0]

    plain, dropped = features(INPUTS), features(INPUTS, KEY)
    np.testing.assert_allclose(features(INPUTS[:1]), plain[:1], atol=1e-6)
    assert 0.3 < (dropped == 0).mean() < 0.7
    np.testing.assert_allclose(dropped, jnp.where(dropped == 0, 0, 2 * plain), atol=1e-6)
    assert (features(INPUTS, KEY) == dropped).all()
    assert (features(INPUTS, OTHER_KEY) != dropped).any()


@pytest.mark.parametrize("kind", TRUNKS)
def test_pretraining_measures_what_stock_batch_norm_then_stores(kind):
    params, statistics = init_trunk(KEY, trunk := kind(), INPUTS)
    features, stored = pretraining_features(trunk, params, statistics, INPUTS)
    np.testing.assert_allclose(np.arctanh(features).var(0), 1, atol=1e-3)
    np.testing.assert_allclose(fixed_features(trunk, params, stored, INPUTS), features, atol=1e-5)


def test_an_nnx_module_keeps_its_own_weights_and_is_not_changed():
    module = Stateful()
    module(3 * INPUTS)
    before = jax.tree.map(jnp.copy, nnx.state(module, nnx.BatchStat))
    params, statistics = init_trunk(KEY, module, INPUTS)
    found = fixed_features(module, params, statistics, INPUTS)
    pretraining_features(module, params, statistics, INPUTS, dropout_key=KEY)
    chex.assert_trees_all_equal(nnx.state(module, nnx.BatchStat), before)
    assert not module.drop.deterministic
    module.eval()
    np.testing.assert_allclose(found, module(INPUTS), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_pretrained_statistics_are_used_and_never_change(name):
    variables, learner = pretrained(), LEARNERS[name](Stock())
    state = jax.jit(learner.init)(KEY, TASKS, variables)
    chex.assert_trees_all_equal(LEARNERS[name](Stock().bind(variables)).init(KEY, TASKS), state)
    state, _ = jax.jit(learner.step)(KEY, state, TASKS)
    adapted = jax.jit(learner.adapt)(KEY, state, TASK.support)
    weights = adapted.mean if name == "lml" else adapted.weights
    features = Stock().apply(variables | {"params": weights["trunk"]}, INPUTS, train=False)
    expected = features @ weights["head"][:, :-1].T + weights["head"][:, -1]
    np.testing.assert_allclose(learner.predict(adapted, INPUTS), expected, atol=1e-5)
    with pytest.raises(flax.errors.ScopeCollectionNotFound, match="all its variables"):
        learner.init(KEY, TASKS, variables["params"])


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("kind", [Stock, pytest.param(Stateful, marks=pytest.mark.slow)])
def test_dropout_acts_in_training_only_and_alike_on_four_devices(name, kind):
    def stepped(learner):
        return training.gathered(jax.jit(learner.step)(KEY, learner.init(KEY, TASKS), TASKS)[0])

    def logits(learner):
        return learner.predict(jax.jit(learner.adapt)(KEY, state, TASK.support), INPUTS)

    learner, without = (LEARNERS[name](UnitLength(kind(rate))) for rate in (0.5, 0.0))
    state = stepped(learner)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(state, stepped(without), atol=1e-5)
    assert (logits(learner) == logits(without)).all()
    sharded = LEARNERS[name](UnitLength(kind()), map_tasks=training.sharded(jax.devices()))
    chex.assert_trees_all_close(stepped(sharded), state, atol=1e-6)


@pytest.mark.slow
def test_a_certificate_has_no_dropout():
    learners = [LEARNERS["lml"](Stock(rate)) for rate in (0.5, 0.0)]
    state, options = (
        learners[0].init(KEY, TASKS, pretrained()),
        CertificateOptions(steps=1, draws=9),
    )
    first, second = (
        metalearn.certify(KEY, each, state, TASK.support, options) for each in learners
    )
    assert (first.bound, first.kl) == (second.bound, second.kl)


def test_resnet_12_has_the_weights_of_its_layers():
    images, widths = jnp.zeros((2, 32, 32, 3), jnp.uint8), (3, 64, 160, 320, 640)
    features, variables = jax.eval_shape(ResNet12().init_with_output, KEY, images)
    size = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    blocks = (10 * a * b + 18 * b * b + 8 * b for a, b in pairwise(widths))
    assert (features.shape, size) == ((2, 640), sum(blocks))


class Mixing(flax.linen.Module):
    def __call__(self, inputs):
        return inputs - inputs.mean(0)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_trunk_that_mixes_examples_gets_no_certificate(name):
    state = (learner := LEARNERS[name](Mixing())).init(KEY, TASKS)
    for certify in (metalearn.certify_holdout, *([metalearn.certify] if name == "lml" else [])):
        with pytest.raises(NoCertificateError, match="depend on the others"):
            certify(KEY, learner, state, TASK.support)


def test_a_state_has_one_class_whatever_its_trunk_stores():
    plain, stock = (LEARNERS["lml"](trunk).init(KEY, TASKS) for trunk in (None, Stock()))
    assert type(stock) is type(plain)
    assert plain.statistics is None is not stock.recentred().statistics
