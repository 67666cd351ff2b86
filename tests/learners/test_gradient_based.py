from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

import metalearn
from metalearn import Examples, Task
from metalearn.data import LinearTasks, SinusoidTasks
from metalearn.evaluation import measure_gap, score_task
from metalearn.learners import InnerLoop, sgld_noise
from metalearn.models import MLP, Adapter, Conv4
from tests.helpers import NormalisedTrunk, cluster_tasks, pick, randomised

KEY = jax.random.key(0)
START = np.array([0.5, -1.0, 2.0])
TASKS = LinearTasks(np.ones(3), num_support=6, num_query=4).sample(KEY, np.arange(4))
QUADRATIC = {"loss": optax.l2_loss, "head_bias": False}
INNER = InnerLoop(step_size=0.1, steps=3)


def started(learner, tasks=TASKS):
    return learner.init(KEY, tasks)._replace(weights={"trunk": {}, "head": jnp.array([START])})


def quadratic(examples):
    """The loss is wᵀ·H·w/2 − b·w, plus a constant."""
    inputs, targets = np.float64(examples.inputs), np.float64(examples.targets[:, 0])
    return inputs.T @ inputs / len(inputs), inputs.T @ targets / len(inputs)


def closed_form_update(method, task):
    curvature, pull = quadratic(task.support)
    contraction = np.linalg.matrix_power(np.eye(3) - 0.1 * curvature, 3)
    optimum = np.linalg.solve(curvature, pull)
    adapted = optimum + contraction @ (START - optimum)
    scored_curvature, scored_pull = quadratic(task.support if task.query is None else task.query)
    descent = scored_pull - scored_curvature @ adapted
    return {"maml": contraction @ descent, "fomaml": descent, "reptile": adapted - START}[method]


@pytest.mark.parametrize("joint", [False, True], ids=["separate", "joint"])
@pytest.mark.parametrize(
    ("method", "remat"), [("maml", False), ("maml", True), ("fomaml", False), ("reptile", False)]
)
def test_a_step_matches_the_closed_form_on_a_quadratic(method, remat, joint):
    learner = getattr(metalearn, method)(
        None, optax.sgd(0.5), inner=replace(INNER, remat=remat), **QUADRATIC
    )
    tasks = TASKS.replace(query=None) if joint else TASKS
    state, _ = jax.jit(learner.step)(KEY, started(learner), tasks)
    updates = [closed_form_update(method, pick(tasks, task)) for task in range(4)]
    np.testing.assert_allclose(
        state.weights["head"][0], START + 0.5 * np.mean(updates, 0), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_mamls_update_through_conv4_and_its_statistics_matches_finite_differences():
    learner = metalearn.maml(Conv4(2), optax.sgd(1.0), inner=InnerLoop(steps=1))
    images = np.random.RandomState(0).normal(size=(2, 4, 16, 16, 1))
    task = Task(
        0, *(Examples(x, np.arange(4) % 2, np.ones(4, bool), num_classes=2) for x in images)
    )
    weights = randomised(
        jax.jit(learner.init)(KEY, pick(task.replace(id=np.zeros(())), None)).weights
    )
    direction, update = (
        randomised(optax.tree.zeros_like(weights), seed=1),
        jax.jit(learner.task_update),
    )
    ahead, behind = (
        update(KEY, optax.tree.add_scale(weights, size, direction), task)[1]
        for size in (1e-7, -1e-7)
    )
    slope = -optax.tree.vdot(update(KEY, weights, task)[0], direction)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, rtol=1e-5)


def test_biased_regularisation_is_ridge_regression_around_the_bias():
    learner = metalearn.biased_regularisation(
        None, optax.sgd(1.0), strength=2.0, inner=InnerLoop(steps=200), **QUADRATIC
    )
    task = pick(TASKS, 0)
    (curvature, pull), (query_curvature, query_pull) = (
        quadratic(task.support),
        quadratic(task.query),
    )
    inverse = np.linalg.inv(curvature + 2 * np.eye(3))
    ridge = inverse @ (pull + 2 * START)
    np.testing.assert_allclose(
        learner.adapt(KEY, started(learner), task.support).weights["head"][0], ridge, atol=1e-5
    )
    update, _ = learner.task_update(KEY, started(learner).weights, task)
    np.testing.assert_allclose(
        update["head"][0], 2 * inverse @ (query_pull - query_curvature @ ridge), atol=1e-4
    )


def test_the_inner_loop_projects_and_takes_any_optimiser():
    def adapted(**options):
        learner = metalearn.fomaml(None, optax.sgd(1.0), inner=InnerLoop(**options), **QUADRATIC)
        return learner.adapt(KEY, started(learner), pick(TASKS.support, 0)).weights["head"][0]

    assert np.linalg.norm(
        adapted(project=optax.projections.projection_l2_ball, steps=1)
    ) == pytest.approx(1)
    np.testing.assert_allclose(
        np.abs(adapted(optimizer=optax.adam(0.03), steps=1) - START), 0.03, rtol=1e-3
    )
    assert np.linalg.norm(adapted(clip_norm=0.01, steps=9, test_steps=1) - START) == pytest.approx(
        1e-3, rel=1e-3
    )


def test_inner_noise_is_fresh_at_each_step_and_is_there_at_meta_test():
    inner = InnerLoop(steps=4, clip_norm=1e-6, noise_std=0.5)
    learner = metalearn.reptile(None, optax.sgd(1.0), inner=inner, **QUADRATIC)
    adapt = jax.vmap(lambda key: learner.adapt(key, started(learner), pick(TASKS.support, 0)))
    assert np.std(adapt(jax.random.split(KEY, 2000)).weights["head"] - START) == pytest.approx(
        1, rel=0.04
    )


def test_without_inner_steps_maml_scores_chance():
    learner = metalearn.maml(NormalisedTrunk(), optax.adam(0.01), inner=InnerLoop(steps=0))
    tasks, step = cluster_tasks(16), jax.jit(learner.step)
    state = learner.init(KEY, tasks)
    for key in jax.random.split(KEY, 100):
        state, _ = step(key, state, tasks)
    scores = jax.jit(jax.vmap(lambda task: score_task(KEY, learner, state, task)))(
        cluster_tasks(1000, seed=1)
    )
    assert float(scores["accuracy"].mean()) == pytest.approx(1 / 3, abs=0.025)


@pytest.mark.slow
def test_first_order_memory_is_flat_in_the_inner_steps():
    def growth(factory):
        def memory(steps):
            learner, tasks = (
                factory(MLP((64,)), optax.sgd(1.0), inner=InnerLoop(steps=steps)),
                cluster_tasks(),
            )
            compiled = (
                jax.jit(learner.step)
                .lower(KEY, jax.eval_shape(learner.init, KEY, tasks), tasks)
                .compile()
            )
            return compiled.memory_analysis().temp_size_in_bytes

        return memory(60) / memory(6)  # Five steps are unrolled.

    assert growth(metalearn.fomaml) == growth(metalearn.reptile) == 1
    assert growth(metalearn.maml) > 4


@pytest.mark.slow
def test_maml_learns_to_learn_sinusoids():
    learner = metalearn.maml(
        MLP((40, 40)),
        optax.adam(3e-3),
        inner=InnerLoop(step_size=0.005, steps=3),
        loss=optax.squared_error,
    )
    before, after = (
        measure_gap(
            KEY,
            learner,
            SinusoidTasks(),
            loss=optax.squared_error,
            num_tasks=2000,
            task_batch=10,
            steps=steps,
            runs=1,
        ).test.value
        for steps in (0, 1500)
    )
    assert after < before / 3


def test_metric_learners_match_numpy():
    task = jax.device_get(pick(cluster_tasks(), 0))
    support, queries = (
        x / np.linalg.norm(x, axis=1, keepdims=True)
        for x in (task.support.inputs, task.query.inputs)
    )

    def logits(factory):
        learner = factory(Adapter(), optax.sgd(1.0))
        return learner.predict(
            learner.adapt(KEY, learner.init(KEY, cluster_tasks()), task.support), task.query.inputs
        )

    distances = cdist(queries, support.reshape(3, 4, -1).mean(1), "sqeuclidean")
    np.testing.assert_allclose(logits(metalearn.proto), -distances, atol=1e-5)
    attention = softmax(10 * (1 - cdist(queries, support, "cosine")), axis=1)
    np.testing.assert_allclose(
        softmax(logits(metalearn.matching), axis=1), attention.reshape(-1, 3, 4).sum(-1), atol=1e-5
    )


@pytest.mark.parametrize("method", ["maml", "fomaml", "reptile"])
def test_with_no_noise_and_no_clipping_a_noisy_learner_is_its_plain_one(method):
    def train(factory, **options):
        learner, tasks = (
            factory(NormalisedTrunk(), optax.adam(0.01), inner=INNER, **options),
            cluster_tasks(),
        )
        steps = jax.random.split(KEY, 3)
        return learner, jax.lax.scan(
            lambda state, key: learner.step(key, state, tasks), learner.init(KEY, tasks), steps
        )[0]

    _, plain = train(getattr(metalearn, method))
    learner, state = train(getattr(metalearn, f"noisy_{method}"), noise_std=0)
    chex.assert_trees_all_close(state.weights, plain.weights, atol=1e-6)
    found = metalearn.evaluation.gap_bounds(learner, state, cluster_tasks(), num_tasks=4)
    assert [(bound.value, bound.vacuous) for bound in found.values()] == [(np.inf, True)] * 4


def test_the_noisy_step_is_equation_43_with_each_task_clipped():
    def halving(count):
        return 0.5 ** (count + 1)

    plain = metalearn.fomaml(None, optax.sgd(1.0), inner=INNER, **QUADRATIC)
    learner = metalearn.noisy(
        plain,
        step_size=halving,
        noise_std=sgld_noise(halving),
        clip_norm=1.5,
        transition=lambda u: optax.tree.scale(0.9, u),
    )
    step = jax.jit(jax.vmap(learner.step, (0, None, None)))
    states, info = step(
        jax.random.split(KEY, 20_000), started(learner)._replace(steps=jnp.int32(1)), TASKS
    )

    updates = np.array([closed_form_update("fomaml", pick(TASKS, task)) for task in range(4)])
    lengths = np.linalg.norm(updates, axis=1, keepdims=True)
    assert lengths.min() < 1.5 < lengths.max()
    updates *= np.minimum(1, 1.5 / lengths)
    iterates = states.weights["head"][:, 0]
    np.testing.assert_allclose(iterates.mean(0), 0.9 * START + 0.25 * updates.mean(0), atol=0.012)
    np.testing.assert_allclose(np.cov(iterates.T), 0.25 * np.eye(3), atol=0.01)

    second_moment, variance = np.square(updates.mean(0)).sum(), updates.var(0, ddof=1).sum()
    np.testing.assert_allclose(
        [info["second_moment"][0], info["task_variance"][0]], [second_moment, variance], rtol=1e-4
    )
    expected = {
        "theorem_2": 6 * np.log1p(0.25 * 1.5**2 / 48),
        "lemma_4": 1.5 * np.log1p(0.25 * 1.5**2 / 3),
        "second_moment": 1.5 * np.log1p(0.25 * second_moment / 3),
        "task_variance": 6 * np.log1p(0.25 * variance / 36),
    }
    assert pick(states.information, 0) == pytest.approx(expected, rel=1e-4)


def test_the_optimiser_sees_only_the_noised_step():
    learner = metalearn.noisy_fomaml(
        None, optax.adam(0.1), noise_std=100.0, clip_norm=1e-3, **QUADRATIC
    )
    state, _ = learner.step(KEY, started(learner), TASKS)
    assert optax.tree.norm(state.moments[0].mu) > 1


def test_the_averaged_output_is_the_mean_of_the_iterates():
    learner = metalearn.noisy_fomaml(
        None, optax.sgd(0.1), inner=InnerLoop(steps=0), noise_std=1.0, average=True, **QUADRATIC
    )
    state, step, iterates = learner.init(KEY, TASKS), jax.jit(learner.step), []
    for key in jax.random.split(KEY, 5):
        state, _ = step(key, state, TASKS)
        iterates.append(state.weights["head"])
    adapted = learner.adapt(KEY, state, pick(TASKS.support, 0))
    np.testing.assert_allclose(adapted.weights["head"], np.mean(iterates, 0), atol=1e-6)


def test_a_repeated_task_is_never_silent():
    learner = metalearn.noisy_fomaml(None, optax.sgd(0.1), noise_std=1.0, **QUADRATIC)
    tasks = pick(TASKS, np.array([1, 1]))
    with pytest.raises(ValueError, match="distinct"):
        learner.step(KEY, started(learner), tasks)
    state, info = jax.jit(learner.step)(KEY, started(learner), tasks)
    assert (np.isnan(info["objective"]), state.steps) == (True, 0)
