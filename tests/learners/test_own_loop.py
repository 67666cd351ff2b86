"""Every learner in a researcher's own loop: on their mesh, over seeds and settings, and resumed."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding

import metalearn
from metalearn import Examples, Task, learners
from metalearn.learners import Adaptation, InnerLoop
from metalearn.models import Conv4
from metalearn.training import Checkpoints, chunked, gathered, sharded
from tests.helpers import NormalisedTrunk, cluster_tasks, pick
from tests.learners.test_contract import CASES, REGRESSORS, tasks_for

KEYS, SETTINGS = jax.random.split(jax.random.key(0), 6), np.float32([1, 1, 1, 1, 0.5, 2])
TRUNK = NormalisedTrunk()


def sgd(x):
    return optax.sgd(0.05 * x, momentum=0.5)


def stepping(factory, x, trunk=TRUNK, **more):
    inner = InnerLoop(step_size=0.3 * x, steps=2, clip_norm=x)
    return factory(trunk, sgd(x), inner=inner, **more)


def pac_bayes(factory, x, num_tasks=4, **more):
    options = {"weight_std": 0.1 * x, "adaptation": Adaptation(steps=3)}
    return factory(None, sgd(x), num_tasks=num_tasks, **options, **more)


def noise(x):
    return {"noise_std": 0.01 * x, "clip_norm": 0.1 * x, "step_size": x}


PAC_BAYES = {
    "lml": lambda x, **more: pac_bayes(metalearn.lml, x, task_penalty=x, batch_size=8, **more),
    "ml_a": lambda x, **more: pac_bayes(metalearn.ml_a, x, task_penalty=x, **more),
    "ml_am": lambda x, **more: pac_bayes(metalearn.ml_am, x, complexity_weight=x / 1e3, **more),
    "ml_pl": lambda x, **more: pac_bayes(metalearn.ml_pl, x, complexity_weight=x / 1e3, **more),
}
# Each is built from one number, which every setting that it has depends on.
LEARNERS = {
    **PAC_BAYES,
    **{f"{name} on fresh tasks": partial(each, num_tasks=None) for name, each in PAC_BAYES.items()},
    "lml on a shared trunk": lambda x: metalearn.lml(
        TRUNK,
        sgd(x),
        num_tasks=None,
        shared_trunk=True,
        task_penalty=x,
        adaptation=Adaptation(steps=3),
    ),
    "scratch": lambda x: metalearn.scratch(TRUNK, task_penalty=x, adaptation=Adaptation(steps=3)),
    "query_trained_lml": lambda x: learners.query_trained_lml(
        sgd(x), adaptation=Adaptation(steps=3)
    ),
    "pacoh": lambda x: metalearn.pacoh(
        optax.sgd(x / 1e3), num_tasks=4, mean_width=2, kernel_width=2
    ),
    "LogisticRegression": lambda x: learners.LogisticRegression(penalty=x),
    **{
        name: partial(stepping, getattr(metalearn, name))
        for name in ("maml", "fomaml", "reptile", "anil", "proto_maml")
    },
    **{
        name: lambda x, name=name: stepping(getattr(metalearn, name), x, **noise(x))
        for name in ("noisy_maml", "noisy_fomaml", "noisy_reptile")
    },
    "noisy": lambda x: metalearn.noisy(
        metalearn.proto(TRUNK, sgd(x)),
        penalty=lambda g: x * optax.tree.vdot(g, g) / 100,
        centre_rate=0.1 * x,
        average=0.2 * x,
        **noise(x),
    ),
    "imaml": lambda x: stepping(metalearn.imaml, x, strength=x),
    "biased_regularisation": lambda x: stepping(metalearn.biased_regularisation, x, strength=x),
    "gradient_learner": lambda x: learners.gradient_learner(
        None, sgd(x), InnerLoop(pull=x, clip_norm=x, clip_examples=True)
    ),
    "biased_ridge": lambda x: metalearn.biased_ridge(TRUNK, sgd(x), strength=x),
    "r2d2": lambda x: metalearn.r2d2(TRUNK, sgd(x), strength=x, sharpness=x),
    "proto": lambda x: metalearn.proto(TRUNK, sgd(x)),
    "matching": lambda x: metalearn.matching(TRUNK, sgd(x), sharpness=x),
    "metric_learner": lambda x: learners.metric_learner(sgd(x)),
}


def cases(names, quick):
    return [pytest.param(x, marks=[] if x in quick else [pytest.mark.slow]) for x in names]


def varied(name):
    """Four tasks, with 2 or 3 ways and 2 to 4 shots. Their padding holds NaN."""
    tasks = jax.device_get(tasks_for(name, 4))
    ways, shots = np.c_[[2, 3, 2, 3]], np.c_[[3, 4, 4, 2]]
    mask = (np.arange(12) // 4 < ways) & (np.arange(12) % 4 < shots)

    def padded(examples):
        class_mask = None if name in REGRESSORS else np.arange(3) < ways
        inputs = np.where(mask[..., None], examples.inputs, np.nan)
        return examples.replace(inputs=inputs, mask=mask, class_mask=class_mask)

    return Task(tasks.id, padded(tasks.support), padded(tasks.query))


def step(make, x, key, state, tasks):
    return make(x).step(key, state, tasks)[0]


def predictions(learner, key, state, tasks):
    def of_one(support):
        return learner.predict(learner.adapt(key, state, support), support.zero_padding().inputs)

    return jax.vmap(of_one)(tasks.support)


def plainly(make, tasks):
    learner, key = make(float(SETTINGS[-1])), KEYS[-1]

    @jax.jit
    def run(tasks):
        start = learner.init(key, tasks)
        state, _ = jax.lax.scan(lambda state, _: learner.step(key, state, tasks), start, length=2)
        return state, predictions(learner, key, state, tasks)

    return gathered(run(tasks))


def in_own_loop(make, tasks, mesh, folder):
    """Six seeds, each with its own setting, take two steps with a checkpoint between them."""
    tasks = jax.device_put(tasks, NamedSharding(mesh, jax.P("data")))
    grid = jax.device_put((SETTINGS, KEYS), NamedSharding(mesh, jax.P("seeds")))
    first = jax.jit(jax.vmap(lambda x, key, tasks: make(x).init(key, tasks), (0, 0, None)))
    steps = jax.jit(jax.vmap(partial(step, make), (0, 0, 0, None)))
    state = steps(*grid, first(*grid, tasks), tasks)
    Checkpoints(folder).save(1, state)
    _, restored = Checkpoints(folder).restore(state)
    chex.assert_trees_all_equal(restored, state)
    state = steps(*grid, restored, tasks)
    outputs = jax.jit(jax.vmap(lambda x, *rest: predictions(make(x), *rest), (0, 0, 0, None)))
    return gathered((state, outputs(*grid, state, tasks)))


def assert_same_as_plainly(make, plain, tasks, kind, folder):
    mesh = jax.make_mesh((2, 2), ("seeds", "data"), (kind, kind))
    expected, found = plainly(plain, tasks), in_own_loop(partial(make, mesh), tasks, mesh, folder)
    assert {len(leaf) for leaf in jax.tree.leaves(found)} == {6}
    chex.assert_trees_all_close(pick(found, -1), expected, atol=1e-4, rtol=1e-4)


def test_every_public_learner_is_a_case():
    assert {case.split("-")[0] for case in CASES} <= LEARNERS.keys()


@pytest.mark.parametrize("name", cases(LEARNERS, quick={"lml", "noisy"}))
def test_an_explicit_mesh_seeds_settings_and_a_checkpoint_change_nothing(name, tmp_path):
    make = LEARNERS[name]
    assert_same_as_plainly(lambda mesh, x: make(x), make, varied(name), AxisType.Explicit, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lml", "ml_am on fresh tasks", "maml"])
def test_nor_does_an_automatic_mesh_with_a_map_over_it(name, tmp_path):
    make = LEARNERS[name]

    def on_mesh(mesh, x):
        return make(x, map_tasks=sharded(mesh, chunked(1), axis="data"))

    assert_same_as_plainly(on_mesh, make, varied(name), AxisType.Auto, tmp_path)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_state_keeps_its_type_within_set_mesh(name, kind):
    """Otherwise `scan` can't carry it. Tracing is enough to tell."""
    learner, mesh = LEARNERS[name](1.0), jax.make_mesh((2, 2), ("seeds", "data"), (kind, kind))

    def run(key, tasks):
        start = learner.init(key, tasks)
        return start, learner.step(key, start, tasks)[0]

    with jax.set_mesh(mesh):
        before, after = jax.eval_shape(run, KEYS[0], jax.device_put(varied(name), jax.P("data")))
    assert before == after


@pytest.mark.slow
def test_conv4_steps_on_an_explicit_mesh_and_its_pixels_are_scaled_once():
    images = np.random.RandomState(0).randint(0, 255, (4, 4, 16, 16, 1)).astype(np.uint8)
    examples = Examples(images, np.tile([0, 1], (4, 2)), np.ones((4, 4), bool), num_classes=2)
    tasks, mesh = Task(np.arange(4), examples), jax.make_mesh((4,), ("data",))

    def stepped(tasks, **more):
        learner = metalearn.fomaml(Conv4(2), sgd(1), inner=InnerLoop(steps=1), **more)
        return jax.jit(learner.step)(KEYS[0], jax.jit(learner.init)(KEYS[0], tasks), tasks)

    expected, split = stepped(tasks), jax.device_put(tasks, NamedSharding(mesh, jax.P("data")))
    for more in ({}, {"map_tasks": sharded(mesh, chunked(1))}):
        chex.assert_trees_all_close(gathered(stepped(split, **more)), expected, atol=1e-4)


DETERMINISTIC = ["maml", "fomaml", "reptile", "anil", "proto_maml", "imaml", "r2d2", "proto"]
DETERMINISTIC += ["biased_regularisation", "gradient_learner", "matching", "metric_learner"]


@pytest.mark.parametrize("name", cases(DETERMINISTIC, quick={"maml", "r2d2"}))
def test_classes_that_a_task_lacks_change_no_step_and_are_never_predicted(name):
    """The PAC-Bayes learners' draws depend on the shapes, so they have tests of their own."""
    learner, wide = LEARNERS[name](1.0), pick(varied(name), np.array([0, 2]))

    def narrowed(examples):
        rows = jax.tree.map(lambda leaf: leaf[:, :8], examples.replace(class_mask=None))
        return rows.replace(num_classes=2)

    @jax.jit
    def outcome(tasks):
        state, info = learner.step(KEYS[0], learner.init(KEYS[0], tasks), tasks)
        return info, jax.nn.softmax(predictions(learner, KEYS[0], state, tasks))

    info, chances = outcome(wide)
    expected = outcome(Task(wide.id, narrowed(wide.support), narrowed(wide.query)))
    chex.assert_trees_all_close((info, chances[:, :8, :2]), expected, atol=1e-5)
    assert (chances[..., 2] == 0).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "name",
    cases(["noisy_reptile", "noisy", "lml", "ml_am", "ml_a on fresh tasks", "r2d2"], {"r2d2"}),
)
def test_grad_reaches_the_settings(name):
    tasks = jax.tree.map(lambda x: np.float64(x) if x.dtype.kind == "f" else x, cluster_tasks())

    def objective(x):
        learner = LEARNERS[name](x)
        start = learner.init(KEYS[0], tasks)
        _, infos = jax.lax.scan(lambda state, key: learner.step(key, state, tasks), start, KEYS[:2])
        return infos["objective"][-1]

    both = jax.jit(jax.value_and_grad(objective))
    (behind, _), (_, slope), (ahead, _) = (both(jnp.float64(1 + h)) for h in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-3, rtol=1e-2)
    assert slope != 0


def test_a_map_over_an_explicit_mesh_takes_tasks_from_the_host():
    mesh = jax.make_mesh((2, 2), ("seeds", "data"))
    learner = metalearn.maml(None, sgd(1), map_tasks=sharded(mesh))
    state = learner.init(KEYS[0], jax.device_get(cluster_tasks()))
    assert state.weights["head"].sharding.mesh == mesh
