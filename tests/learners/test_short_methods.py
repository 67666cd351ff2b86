"""The methods that are short functions on public parts, against closed forms and differences."""

import ast
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import Ridge

import metalearn
from metalearn import Examples, Task, learners
from metalearn.data import LinearTasks
from metalearn.learners import InnerLoop
from metalearn.models import Adapter, Conv4
from tests.helpers import NormalisedTrunk, cluster_tasks, pick, randomised

KEY, SGD = jax.random.key(0), optax.sgd(1.0)
TASKS = cluster_tasks()
TASK = pick(TASKS, 0)
INNER = InnerLoop(step_size=0.3, steps=2)
METHODS = {
    "anil": lambda model: metalearn.anil(model, SGD, inner=INNER),
    "r2d2": lambda model: metalearn.r2d2(model, SGD),
    "proto_maml": lambda model: metalearn.proto_maml(model, SGD, inner=INNER),
    "imaml": lambda model: metalearn.imaml(
        model, SGD, strength=4.0, inner=InnerLoop(steps=300), solver_steps=30
    ),
}


def slope_and_difference(learner, task, size=1e-6):
    batch = pick(jax.tree.map(jnp.asarray, task), None)
    weights = randomised(jax.jit(learner.init)(KEY, batch).weights)
    direction = randomised(optax.tree.zeros_like(weights), seed=1)
    update = jax.jit(learner.task_update)
    ahead, behind = (
        update(KEY, optax.tree.add_scale(weights, x, direction), task)[1] for x in (size, -size)
    )
    return -optax.tree.vdot(update(KEY, weights, task)[0], direction), (ahead - behind) / (2 * size)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", METHODS)
def test_an_update_is_the_slope_of_the_loss_after_adapting(name):
    task = jax.tree.map(lambda x: np.float64(x) if x.dtype.kind == "f" else x, TASK)
    np.testing.assert_allclose(*slope_and_difference(METHODS[name](NormalisedTrunk()), task), 1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_implicit_maml_matches_finite_differences_through_conv4():
    inner = InnerLoop(step_size=2e-4, steps=60)
    learner = metalearn.imaml(Conv4(2), SGD, strength=2000.0, inner=inner, solver_steps=10)
    images = np.random.RandomState(0).normal(size=(2, 4, 16, 16, 1))
    parts = (Examples(x, np.arange(4) % 2, np.ones(4, bool), num_classes=2) for x in images)
    np.testing.assert_allclose(*slope_and_difference(learner, Task(0, *parts)), 1e-5)


def test_implicit_maml_has_the_closed_form_on_a_quadratic():
    tasks = LinearTasks(np.ones(3), num_support=6, num_query=4).sample(KEY, np.arange(1))
    options = {"loss": optax.l2_loss, "head_bias": False, "inner": InnerLoop(steps=200)}
    learner, task = metalearn.imaml(None, SGD, strength=2.0, **options), pick(tasks, 0)
    (x, y), (xq, yq) = ((np.float64(z.inputs), z.targets[:, 0]) for z in (task.support, task.query))
    inverse = np.linalg.inv(x.T @ x / 6 + 2 * np.eye(3))
    optimum = inverse @ x.T @ y / 6
    update, _ = jax.jit(learner.task_update)(KEY, learner.init(KEY, tasks).weights, task)
    expected = 2 * inverse @ xq.T @ (yq - xq @ optimum) / 4
    np.testing.assert_allclose(update["head"][0], expected, atol=1e-4)


@pytest.mark.parametrize(("curvature", "factor"), [(-0.4, 1 / 0.6), (-0.99, 1)])
def test_implicit_maml_is_exact_until_its_system_is_nearly_singular(curvature, factor):
    ones = Examples(np.ones((1, 1)), np.ones((1, 1)), np.ones(1, bool), num_classes=1)
    options = {"loss": lambda y, t: curvature * optax.l2_loss(y, t), "head_bias": False}
    learner = metalearn.imaml(None, SGD, strength=1.0, inner=InnerLoop(steps=0), **options)
    weights = {"trunk": {}, "head": jnp.zeros((1, 1))}
    update, _ = jax.jit(learner.task_update)(KEY, weights, Task(0, ones, ones))
    np.testing.assert_allclose(update["head"], factor * curvature, rtol=1e-5)


def test_implicit_maml_descends_where_the_curvature_is_negative():
    tasks = LinearTasks(np.ones(3), num_support=6, num_query=4).sample(KEY, np.arange(1))
    options = {"loss": lambda y, t: -10 * jnp.square(y - t), "inner": InnerLoop(steps=0)}
    implicit, first_order = (
        jax.jit(learner.task_update)(KEY, learner.init(KEY, tasks).weights, pick(tasks, 0))[0]
        for learner in (f(None, SGD, **options) for f in (metalearn.imaml, metalearn.fomaml))
    )
    np.testing.assert_allclose(implicit["head"], first_order["head"], rtol=1e-5)


def logits(learner):
    adapted = jax.jit(learner.adapt)(KEY, learner.init(KEY, TASKS), TASK.support)
    return learner.predict(adapted, TASK.query.inputs)


def test_r2d2_is_scikit_learns_ridge():
    x, queries = (np.column_stack([z.inputs, np.ones(12)]) for z in (TASK.support, TASK.query))
    ridge = Ridge(12 * 0.1, fit_intercept=False).fit(x, np.eye(3)[TASK.support.targets])
    np.testing.assert_allclose(
        logits(METHODS["r2d2"](None)), 10 * ridge.predict(queries), atol=1e-4
    )


def test_proto_maml_starts_as_the_nearest_prototype():
    x, queries = (
        z.inputs / np.linalg.norm(z.inputs, axis=1)[:, None] for z in (TASK.support, TASK.query)
    )
    found = logits(metalearn.proto_maml(Adapter(), SGD, inner=InnerLoop(steps=0)))
    expected = -cdist(queries, x.reshape(3, 4, -1).mean(1), "sqeuclidean")
    np.testing.assert_allclose(softmax(found, 1), softmax(expected, 1), atol=1e-5)


def test_anil_moves_the_head_as_maml_would_and_leaves_the_trunk():
    np.testing.assert_allclose(
        logits(METHODS["anil"](None)), logits(metalearn.maml(None, SGD, inner=INNER)), atol=1e-6
    )
    state = (learner := METHODS["anil"](NormalisedTrunk())).init(KEY, TASKS)
    moved = optax.tree.sub(learner.adapt(KEY, state, TASK.support).weights, state.weights)
    assert optax.tree.norm(moved["trunk"]) == 0 < optax.tree.norm(moved["head"])


@pytest.mark.parametrize("name", METHODS)
def test_each_is_built_from_public_parts(name):
    source = ast.parse(inspect.getsource(inspect.getmodule(getattr(metalearn, name))))
    imports = (x for x in ast.walk(source) if isinstance(x, ast.ImportFrom))
    used = {alias.name for x in imports if "gradient_based" in x.module for alias in x.names}
    assert used <= {*learners.__all__}


@pytest.mark.parametrize("ways", [2, 8])
@pytest.mark.parametrize("name", ["maml", "reptile", "anil", "imaml"])
def test_a_shared_head_refuses_a_task_of_other_ways(name, ways):
    learner, other = getattr(metalearn, name)(None, SGD), cluster_tasks(ways=ways)
    state, message = learner.init(KEY, TASKS), f"has 3 classes, and this task has {ways}"
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(learner.adapt, KEY, state, pick(other.support, 0))
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(learner.step, KEY, state, other)
