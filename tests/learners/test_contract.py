"""What every learner promises."""

import inspect
import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import Task
from metalearn.learners import (
    Adaptation,
    InnerLoop,
    Learner,
    LogisticRegression,
    gradient_learner,
    metric_learner,
    query_trained_lml,
)
from metalearn.models import Conv4
from metalearn.training import chunked, gathered, sharded
from tests.helpers import ANCHORS, NormalisedTrunk, cluster_tasks, pick
from tests.public import public_names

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
    "fomaml": partial(metalearn.fomaml, **INNER),
    "reptile": partial(metalearn.reptile, **INNER),
    "noisy_maml": partial(metalearn.noisy_maml, **INNER, **NOISE),
    "noisy_fomaml": partial(metalearn.noisy_fomaml, **INNER, **NOISE, average=True),
    "noisy_reptile": partial(metalearn.noisy_reptile, **INNER, **NOISE),
    "noisy": lambda model, **more: metalearn.noisy(metalearn.maml(model, **INNER, **more), **NOISE),
    "biased_regularisation": partial(metalearn.biased_regularisation, **INNER, strength=0.1),
    "biased_ridge": partial(metalearn.biased_ridge, **OUTER, strength=0.1, learn_strength=True),
    "anil": partial(metalearn.anil, **INNER),
    "imaml": partial(metalearn.imaml, **INNER, strength=0.1),
    "r2d2": partial(metalearn.r2d2, **OUTER),
    "proto_maml": partial(metalearn.proto_maml, **INNER),
    "gradient_learner": partial(gradient_learner, **OUTER, fit=INNER["inner"]),
    "proto": partial(metalearn.proto, **OUTER),
    "matching": partial(metalearn.matching, **OUTER),
}
WITHOUT_TRUNK = {
    "query_trained_lml": partial(
        query_trained_lml, optax.sgd(0.05), adaptation=Adaptation(steps=30)
    ),
    "metric_learner": partial(metric_learner, **OUTER),
    "pacoh": partial(metalearn.pacoh, optax.sgd(1e-3), num_tasks=6, mean_width=2, kernel_width=2),
    # This has no map across tasks.
    "LogisticRegression": lambda map_tasks=None: LogisticRegression(),
}
REGRESSORS = {"biased_ridge", "pacoh"}
# ML-A and ML-PL are LML and ML-AM with other arguments, so each of the four needs only one trunk.
CASES = [
    "lml-frozen",
    "lml-adapted",
    "lml-shared",
    "ml_am-shared",
    "ml_a-frozen",
    "ml_am-adapted",
    "ml_pl-frozen",
    "scratch-adapted",
]
CASES += [f"{name}-frozen" for name in WITHOUT_TRUNK]
CASES += [f"{name}-adapted" for name in GRADIENT_FACTORIES]
# Each of these differs from one of the others in a single part, such as its prior or outer rule.
ALIKE = {"ml_a", "ml_am", "fomaml", "reptile", "noisy_maml", "matching"}
ALIKE |= {"noisy", "biased_regularisation", "metric_learner", "gradient_learner", "anil"}
ALIKE |= {"imaml", "r2d2", "proto_maml", "noisy_reptile"}


def slow_if(condition):
    return [pytest.mark.slow] if condition else []


def is_alike(case):
    return case.split("-")[0] in ALIKE or case.endswith("shared")


@pytest.fixture(params=[pytest.param(case, marks=slow_if(is_alike(case))) for case in CASES])
def case(request):
    return request.param


@pytest.fixture
def build(case):
    name, trunk = case.split("-")
    model = NormalisedTrunk() if trunk != "frozen" else None
    fresh = {"shared_trunk": True, "num_tasks": None} if trunk == "shared" else {}
    if name in WITHOUT_TRUNK:
        return partial(WITHOUT_TRUNK[name])
    if name in GRADIENT_FACTORIES:
        return partial(GRADIENT_FACTORIES[name], model)
    return partial(FACTORIES[name], model, batch_size=8, adaptation=Adaptation(steps=30), **fresh)


def tasks_for(case, count):
    """Clusters. A regressor's targets lie near a level that differs from task to task."""
    tasks = cluster_tasks(count)
    if case.split("-")[0] not in REGRESSORS:
        return tasks

    def with_levels(examples):
        targets = 1 + tasks.id[:, None, None] / 4 + 0.05 * examples.inputs[..., :1]
        return examples.replace(targets=targets, num_classes=1)

    return Task(tasks.id, with_levels(tasks.support), with_levels(tasks.query))


def started(learner, tasks):
    return jax.jit(learner.init)(KEY, tasks)


def test_every_public_learner_is_a_case():
    def is_learner(kind):
        return all(hasattr(kind, name) for name in ("init", "step", "adapt", "predict"))

    def made_by(value):
        return inspect.signature(value).return_annotation if inspect.isfunction(value) else value

    public = {
        value for _, value in public_names() if callable(value) and is_learner(made_by(value))
    }
    # The first is the protocol, and the factories fill in the other two.
    public -= {Learner, metalearn.learners.PacBayesLearner, metalearn.learners.GradientLearner}
    assert {each.__name__ for each in public} == {case.split("-")[0] for case in CASES}


def test_a_step_is_traced_once_and_its_state_can_be_donated(build, case):
    learner, tasks, traces = build(), tasks_for(case, 6), []

    @partial(jax.jit, donate_argnums=1)
    def step(*arguments):
        traces.append(1)
        return learner.step(*arguments)

    state = learner.init(KEY, jax.eval_shape(lambda: tasks))
    for key, ids in zip(jax.random.split(KEY, 3), jnp.array([[0, 1], [5, 2], [1, 3]]), strict=True):
        state, info = step(key, state, pick(tasks, ids))
    assert len(traces) == 1
    chex.assert_tree_all_finite((state, info))


def test_a_new_task_is_learned_and_a_query_is_predicted_alone_as_among_others(build, case):
    learner, tasks = build(), tasks_for(case, 6)
    task = pick(tasks, 0)
    adapted = jax.jit(learner.adapt)(KEY, started(learner, tasks), task.support)
    predict = jax.jit(learner.predict)
    logits = predict(adapted, task.query.inputs)
    if task.query.num_classes == 1:  # Before adapting, the error is about 1.
        assert jnp.square(logits - task.query.targets).mean() < 0.05
    else:
        assert (logits.argmax(-1) == task.query.targets).mean() > 0.8
    np.testing.assert_allclose(predict(adapted, task.query.inputs[5:6]), logits[5:6], atol=1e-5)


def test_padding_changes_no_result(build, case, request):
    learner, tasks = build(), tasks_for(case, 3)
    if isinstance(learner, LogisticRegression):  # In float32, rounding steers its line search.
        request.getfixturevalue("x64")
        tasks = jax.tree.map(lambda x: np.float64(x) if x.dtype.kind == "f" else x, tasks)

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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "count"),
    [pytest.param(case, 6, marks=slow_if(is_alike(case))) for case in CASES]
    + [
        pytest.param(case, 8, marks=slow_if(case not in {"lml-frozen", "maml-adapted"}))
        for case in CASES
    ],
    indirect=["case"],
)
def test_neither_the_devices_nor_the_order_of_tasks_changes_a_step(build, case, count, request):
    """The steps are noisy, so equal results mean equal draws too."""
    tasks = jax.device_get(tasks_for(case, count))
    if case == "ml_am-shared":  # In float32, rounding steers the search for its variances.
        request.getfixturevalue("x64")
        tasks = jax.tree.map(lambda x: np.float64(x) if x.dtype.kind == "f" else x, tasks)
    if build.keywords.get("num_tasks"):
        build = partial(build, num_tasks=count)

    def two_steps(learner, tasks):
        def run(tasks):
            def step(state, key):
                return learner.step(key, state, tasks)

            return jax.lax.scan(step, learner.init(KEY, tasks), jax.random.split(KEY))

        return gathered(jax.jit(run)(tasks))

    on_four = build(map_tasks=sharded(jax.devices("cpu"), chunked(1) if count == 6 else jax.vmap))
    chex.assert_trees_all_close(
        two_steps(on_four, pick(tasks, slice(None, None, -1))),
        two_steps(build(map_tasks=chunked(4)), tasks),
        atol=1e-5,
        rtol=1e-5,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=slow_if(name in ALIKE)) for name in FACTORIES | GRADIENT_FACTORIES],
)
def test_a_step_lowers_for_accelerators_with_the_native_convolution(name):
    learner = (FACTORIES | GRADIENT_FACTORIES)[name](Conv4(2, jnp.bfloat16))
    tasks = jax.eval_shape(lambda: tasks_for(name, 2))
    images = jax.ShapeDtypeStruct((2, 12, 16, 16, 3), jnp.uint8)
    tasks = Task(tasks.id, *(part.replace(inputs=images) for part in (tasks.support, tasks.query)))

    def step(key, tasks):
        state = learner.init(key, tasks)
        if name == "scratch":  # Its step is empty.
            return jax.tree.leaves(learner.adapt(key, state, pick(tasks.support, 0)))
        return jax.tree.leaves(learner.step(key, state, tasks))

    leaves, structure = jax.tree.flatten(tasks)
    flat = jax.jit(lambda key, *leaves: step(key, jax.tree.unflatten(structure, leaves)))
    program = jax.export.export(flat, platforms=["cuda", "tpu"])(KEY, *leaves).mlir_module()
    assert re.search(r"stablehlo\.convolution.*bf16", program)
