"""What every learner promises."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import Task
from metalearn.learners import Adaptation, InnerLoop
from metalearn.training import chunked, sharded
from tests.helpers import ANCHORS, NormalisedTrunk, cluster_tasks, pick

KEY = jax.random.key(0)
META = {"optimizer": optax.sgd(0.05, momentum=0.5), "num_tasks": 6}
FACTORIES = {
    "lml": partial(metalearn.lml, **META),
    "ml_a": partial(metalearn.ml_a, **META),
    "ml_am": partial(metalearn.ml_am, **META, complexity_weight=1e-3, weight_std=0.3),
    "ml_pl": partial(metalearn.ml_pl, **META, complexity_weight=1e-3, weight_std=0.3),
    "scratch": metalearn.scratch,
}

OUTER = {"optimizer": optax.sgd(0.05, momentum=0.5)}
INNER = {"inner": InnerLoop(step_size=0.5, steps=2, test_steps=20), **OUTER}
NOISE = {"noise_std": 0.01, "clip_norm": 0.1}
GRADIENT_FACTORIES = {
    "maml": partial(metalearn.maml, **INNER),
    "noisy_fomaml": partial(metalearn.noisy_fomaml, **INNER, **NOISE, average=True),
    "noisy_reptile": partial(metalearn.noisy_reptile, **INNER, **NOISE),
    "proto": partial(metalearn.proto, **OUTER),
    "matching": partial(metalearn.matching, **OUTER),
}
# ML-A and ML-PL are LML and ML-AM with other arguments, so each of the four needs only one trunk.
CASES = [
    "lml-frozen",
    "lml-adapted",
    "ml_a-frozen",
    "ml_am-adapted",
    "ml_pl-frozen",
    "scratch-adapted",
]
CASES += [f"{name}-adapted" for name in GRADIENT_FACTORIES]


@pytest.fixture(params=CASES)
def build(request):
    name, trunk = request.param.split("-")
    model = NormalisedTrunk() if trunk == "adapted" else None
    if name in GRADIENT_FACTORIES:
        return partial(GRADIENT_FACTORIES[name], model)
    return partial(FACTORIES[name], model, batch_size=8, adaptation=Adaptation(steps=30))


def started(learner, tasks):
    return jax.jit(learner.init)(KEY, tasks)


def test_a_step_is_traced_once_and_its_state_can_be_donated(build):
    learner, tasks, traces = build(), cluster_tasks(6), []

    @partial(jax.jit, donate_argnums=1)
    def step(*arguments):
        traces.append(1)
        return learner.step(*arguments)

    state = learner.init(KEY, jax.eval_shape(lambda: tasks))
    for key, ids in zip(jax.random.split(KEY, 3), jnp.array([[0, 1], [5, 2], [1, 3]]), strict=True):
        state, info = step(key, state, pick(tasks, ids))
    assert len(traces) == 1
    chex.assert_tree_all_finite((state, info))


def test_a_new_task_is_learned_and_a_query_is_predicted_alone_as_among_others(build):
    learner, tasks = build(), cluster_tasks(6)
    task = pick(tasks, 0)
    adapted = jax.jit(learner.adapt)(KEY, started(learner, tasks), task.support)
    predict = jax.jit(learner.predict)
    logits = predict(adapted, task.query.inputs)
    assert (logits.argmax(-1) == task.query.targets).mean() > 0.8
    np.testing.assert_allclose(predict(adapted, task.query.inputs[5:6]), logits[5:6], atol=1e-5)


def test_padding_changes_no_result(build):
    learner, tasks = build(), cluster_tasks(3)

    def pad(leaf):
        filler = {"f": np.nan, "i": 99, "b": False}[leaf.dtype.kind]
        return np.insert(leaf, [0, 5, 12], filler, axis=1)

    @jax.jit
    def outcome(tasks):
        state, info = learner.step(KEY, learner.init(KEY, tasks), tasks)
        adapted = learner.adapt(KEY, state, pick(tasks.support, 0))
        return state, info, learner.predict(adapted, ANCHORS)

    padded = Task(tasks.id, *jax.tree.map(pad, jax.device_get((tasks.support, tasks.query))))
    chex.assert_trees_all_close(outcome(padded), outcome(tasks), atol=1e-4)


def test_neither_the_map_nor_the_order_of_tasks_changes_a_step(build):
    tasks = cluster_tasks(6)
    state = started(build(), tasks)
    expected = jax.jit(build().step)(KEY, state, tasks)
    reversed_tasks = pick(tasks, slice(None, None, -1))
    for map_tasks in (chunked(4), sharded(jax.devices("cpu"), chunked(1))):
        found = jax.jit(build(map_tasks=map_tasks).step)(
            KEY, jax.device_get(state), jax.device_get(reversed_tasks)
        )
        chex.assert_trees_all_close(
            jax.device_get(found), jax.device_get(expected), atol=1e-5, rtol=1e-5
        )
