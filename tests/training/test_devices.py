"""Stored posteriors on several devices, and how a step's cost grows with their number."""

import chex
import jax
import jax.numpy as jnp
import optax
import pytest

import metalearn
from metalearn.evaluation import NoCertificateError
from metalearn.learners import InnerLoop
from metalearn.models import MLP
from metalearn.training import Checkpoints, gathered, sharded, train
from tests.helpers import cluster_tasks, pick

KEY = jax.random.key(0)


def learner_on(devices, num_tasks=6):
    map_tasks = sharded(jax.devices("cpu")[:devices]) if devices > 1 else jax.vmap
    return metalearn.lml(None, optax.adam(0.01), num_tasks=num_tasks, map_tasks=map_tasks)


def trained(devices, steps, checkpoints):
    learner, tasks = learner_on(devices), cluster_tasks(6)
    state = jax.jit(learner.init)(KEY, tasks)
    start, state = checkpoints.restore(state) or (0, state)

    def sample(key, number, tasks):
        return pick(tasks, jax.random.permutation(key, 6)[:3])

    options = {"sample": sample, "data": tasks, "checkpoints": checkpoints}
    return train(KEY, learner.step, state, start=start, steps=steps, **options)


def test_a_checkpoint_moves_between_one_device_and_four(tmp_path):
    expected = gathered(trained(1, 6, Checkpoints(tmp_path / "unbroken")))
    trained(4, 2, moving := Checkpoints(tmp_path / "moving"))
    trained(1, 4, moving)
    state = trained(4, 6, moving)
    chex.assert_trees_all_close(gathered(state), expected, atol=1e-5)
    for leaf in jax.tree.leaves((state.posteriors, state.posterior_moments)):
        assert [len(shard.data) for shard in leaf.addressable_shards] == [2, 2, 2, 2]


@pytest.mark.parametrize("method", ["lml", "maml"])
def test_a_sharded_step_is_traced_once(method):
    learner, tasks, traces = learner_on(4), cluster_tasks(6), []
    if method == "maml":  # Adam's zeros are among what JAX can't make from a closed-over array.
        inner = InnerLoop(steps=1, optimizer=optax.adam(0.1, eps_root=1e-8))
        learner = metalearn.maml(None, optax.sgd(0.1), inner=inner, map_tasks=learner.map_tasks)
    step = jax.jit(lambda *given: traces.append(1) or learner.step(*given), donate_argnums=1)
    state = learner.init(KEY, tasks)
    for _ in range(3):
        state, _ = step(KEY, state, tasks)
    assert len(traces) == 1


@pytest.mark.parametrize("devices", [1, 4])
def test_ten_times_the_tasks_costs_a_device_only_its_share_of_the_posteriors(devices):
    def memory(num_tasks):
        learner, tasks = learner_on(devices, num_tasks), cluster_tasks(4)
        state = jax.jit(learner.init)(KEY, tasks)
        step = jax.jit(learner.step, donate_argnums=1).lower(KEY, state, tasks).compile()
        stored = sum(leaf.nbytes for leaf in jax.tree.leaves(state[3:]))
        return step.memory_analysis(), stored // devices

    (few, few_stored), (many, many_stored) = memory(100), memory(1000)
    assert many.temp_size_in_bytes == few.temp_size_in_bytes
    assert many.argument_size_in_bytes - few.argument_size_in_bytes == many_stored - few_stored
    assert many.alias_size_in_bytes >= many_stored


@pytest.mark.slow
def test_a_bfloat16_trunk_keeps_float32_weights_and_is_never_certified():
    tasks = cluster_tasks(2)
    narrow, wide = (
        metalearn.lml(MLP((5,), dtype=dtype), optax.sgd(0.1), num_tasks=2)
        for dtype in (jnp.bfloat16, None)
    )
    state = jax.jit(wide.init)(KEY, tasks)
    found, expected = (jax.jit(each.step)(KEY, state, tasks)[0] for each in (narrow, wide))
    chex.assert_trees_all_equal_dtypes(found, expected)
    chex.assert_trees_all_close(found, expected, atol=2e-3)
    with pytest.raises(NoCertificateError, match="bfloat16"):
        metalearn.certify(KEY, narrow, state, pick(tasks.support, 0))
