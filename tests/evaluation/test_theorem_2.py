"""The bounds by individual tasks and examples, and training on them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import binom, norm

import metalearn
from metalearn import Examples, Task, bounds
from metalearn.data import LinearTasks
from metalearn.evaluation import (
    NoiseSchedule,
    gap_bounds,
    learn_schedule,
    measure_gap,
    zero_one_loss,
)
from metalearn.learners import InnerLoop, gradient_learner, tail_average
from tests.helpers import pick

KEY, SGD = jax.random.key(0), optax.sgd(1.0)
QUADRATIC = {"loss": optax.l2_loss, "head_bias": False}
TASKS = LinearTasks(np.ones(3), num_support=6, num_query=4).sample(KEY, np.arange(4))


def following(map_tasks=jax.vmap):
    """A learner whose update is a task's one input. Its output is how far U points along one."""

    def update(fit, score, weights, problem):
        return {"trunk": {}, "head": problem.support.inputs}, jnp.zeros(())

    options = {"update": update, "head_bias": False, "map_tasks": map_tasks}
    return gradient_learner(None, SGD, lambda weights, problem: weights, **options)


def tasks_of(vectors):
    size = len(vectors), 1
    examples = Examples(
        vectors[:, None], jnp.zeros((*size, 1)), jnp.ones(size, bool), num_classes=1
    )
    return Task(jnp.arange(len(vectors)), examples, examples)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("n", "b", "steps", "beta", "clip", "gamma", "dim", "theorem_2", "lemma_4"),
    [
        (100_000, 100, 1000, 1, 1, 0.1, 1189, 0.04999989, 0.48994038),
        (20, 4, 50, 0.5, 2, 0.3, 3, 1.24965366, 1.70386521),
        (20, 4, 5, 1, 1, 0.001, 1, 1.66154580, 0.92923058),
    ],
)
def test_known_values(n, b, steps, beta, clip, gamma, dim, theorem_2, lemma_4):
    learner = metalearn.noisy(following(), noise_std=gamma, step_size=beta, clip_norm=clip)
    tasks = tasks_of(jnp.ones((b, dim)))
    state, _ = jax.lax.scan(
        lambda state, _: learner.step(KEY, state, tasks), learner.init(KEY, tasks), length=steps
    )
    # The batch is the one that the steps had, whatever the example's is.
    found = gap_bounds(learner, state, tasks_of(jnp.ones((500, dim))), num_tasks=n)
    assert (found["theorem_2"].value, found["lemma_4"].value) == pytest.approx(
        (theorem_2, lemma_4), abs=1e-8
    )
    shared = {"clip_norm": clip, "step_sizes": beta, "dim": dim, "num_tasks": n, "variance": 0.25}
    noise = bounds.noise_for_bound(
        bound=min(theorem_2, lemma_4), steps=steps, task_batch=b, **shared
    )
    assert noise == pytest.approx(gamma, rel=1e-5)


def test_batches_of_several_sizes_each_count_as_they_were():
    learner = metalearn.noisy(following(), noise_std=0.5, clip_norm=1.0)
    state = learner.init(KEY, tasks := tasks_of(jnp.ones((4, 2))))
    for size in (4, 1, 4):
        state, _ = jax.jit(learner.step)(KEY, state, pick(tasks, slice(size)))
    exact = np.sqrt((8 * np.log1p(4 / 32) + np.log1p(4 / 2)) / (2 * 4))
    assert (
        exact <= gap_bounds(learner, state, tasks, num_tasks=4)["theorem_2"].value < 1.001 * exact
    )


def exact_information(learner, n, batches, gamma):
    """Σᵢ I(the iterates; Zᵢ) for tasks that are fair signs, by enumeration and quadrature."""
    signs = np.array(list(itertools.product([-1.0, 1.0], repeat=n)))
    quiet = metalearn.noisy(learner, noise_std=0.0, clip_norm=1.0)

    def moved(vectors):
        tasks = tasks_of(vectors[:, None])
        return quiet.step(KEY, quiet.init(KEY, tasks), tasks)[0].weights["head"][0, 0]

    grid = np.linspace(-1 - 7 * gamma, 1 + 7 * gamma, 301)
    first, second = (
        norm.pdf(grid, np.float64(jax.vmap(moved)(signs[:, batch]))[:, None], gamma)
        for batch in batches
    )

    def entropy(rows):
        density = first[rows].T @ second[rows] / rows.sum()
        return -(density * np.log(density + 1e-300)).sum() * (grid[1] - grid[0]) ** 2

    whole = entropy(np.ones(len(signs), bool))
    return sum(whole - (entropy(sign > 0) + entropy(sign < 0)) / 2 for sign in signs.T)


def sharing(function):
    """Every task hands in the batch's mean update, made long."""

    def mapped(*tasks):
        updates, losses = jax.vmap(function)(*tasks)
        return jax.tree.map(lambda x: jnp.broadcast_to(100 * x.mean(0), x.shape), updates), losses

    return mapped


@pytest.mark.parametrize(
    ("map_tasks", "gamma", "holds"),
    [(jax.vmap, 0.4, True), (jax.vmap, 2, True), (sharing, 2, False)],
)
def test_the_bound_is_above_the_exact_information_unless_tasks_share(map_tasks, holds, gamma):
    exact = exact_information(following(map_tasks), 7, [slice(0, 5), slice(2, 7)], gamma)
    bound = bounds.clipped_information(
        clip_norm=1, step_sizes=1, noise_stds=gamma, dim=1, repeats=2, task_batch=5
    )
    assert (exact <= bound) == holds
    if holds and gamma == 2:
        assert exact > 0.9 * bound


class Signs:
    def sample(self, key, ids):
        draw = jax.vmap(lambda i: jax.random.rademacher(jax.random.fold_in(key, i), (400,), float))
        return tasks_of(draw(ids) / 20).replace(id=ids)


jax.tree_util.register_static(Signs)


@pytest.mark.parametrize(("map_tasks", "holds"), [(jax.vmap, True), (sharing, False)])
def test_the_bound_is_nearly_tight_and_above_the_gap_unless_tasks_share(map_tasks, holds):
    learner = metalearn.noisy(following(map_tasks), noise_std=0.15, clip_norm=1.0)
    sizes = {"num_tasks": 20, "steps": 1, "runs": 500, "scored_tasks": 20}
    found = measure_gap(KEY, learner, Signs(), loss=lambda y, _: y < 0, **sizes)
    bound = gap_bounds(learner, found.state, found.example_tasks, num_tasks=20)
    assert (bound["theorem_2"].value, bound["lemma_4"].value) == pytest.approx(
        (0.167, 0.726), abs=1e-3
    )
    assert (found.gap.value < bound["theorem_2"].value) == holds
    assert found.gap.value < bound["lemma_4"].value
    if holds:
        assert found.gap.value == pytest.approx(0.123, abs=3 * found.gap.standard_error)


def test_an_update_that_is_not_finite_counts_as_zero():
    learner = metalearn.noisy(following(), noise_std=0.1, clip_norm=1.0)
    (broken, info), (zeroed, _) = (
        jax.jit(learner.step)(KEY, learner.init(KEY, tasks), tasks)
        for tasks in (tasks_of(jnp.array([[0.3, 0.4], x])) for x in ([np.nan, 1], [0.0, 0]))
    )
    np.testing.assert_array_equal(broken.weights["head"], zeroed.weights["head"])
    assert (broken.steps, info["dropped_tasks"]) == (1, 1)


def joint_learner(**options):
    inner = InnerLoop(step_size=0.2, steps=3, clip_norm=1.0, noise_std=0.3, **options)
    return metalearn.noisy_reptile(None, SGD, inner=inner, noise_std=1.0, **QUADRATIC)


def test_joint_sets_count_real_examples_and_have_lemma_2_if_each_is_clipped():
    padded = TASKS.replace(support=TASKS.support.replace(mask=np.arange(6) < np.c_[[4, 2, 6, 3]]))

    def terms(learner, tasks=padded, **more):
        found = gap_bounds(learner, learner.init(KEY, TASKS), tasks, num_tasks=4, **more)
        return [found[name].terms["within_task"] for name in ("theorem_2", "lemma_4")]

    lemma_1 = np.sqrt(3 * 1.5 * np.log1p(0.04 / (3 * 0.09)) / (2 * 2))
    lemma_2 = np.sqrt(3 * 1.5 * np.log1p(0.04 / (4 * 3 * 0.09)) / 2)
    each = joint_learner(clip_examples=True)
    assert terms(joint_learner()) == pytest.approx([lemma_1, lemma_1])
    assert terms(each) == pytest.approx([lemma_2, lemma_1])
    grouped = padded.replace(support=padded.support.replace(groups=np.zeros((4, 6), int)))
    assert terms(each, grouped) == [np.inf] * 2
    shapes = jax.eval_shape(lambda: padded)
    assert terms(each, shapes, num_samples=2) == pytest.approx([lemma_2, lemma_1])
    with pytest.raises(metalearn.InputError, match="real examples"):
        terms(each, shapes)


def test_each_examples_gradient_is_clipped_and_padding_is_not_counted():
    inner = InnerLoop(step_size=0.5, steps=1, clip_norm=1.0, clip_examples=True)
    learner = metalearn.reptile(None, SGD, inner=inner, **QUADRATIC)
    support = pick(TASKS.support, 0).replace(mask=np.arange(6) < 5)
    slopes = np.float64(support.inputs * support.targets)[:5]
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    assert lengths.min() < 1 < lengths.max()
    head = learner.adapt(KEY, learner.init(KEY, TASKS), support).weights["head"][0]
    np.testing.assert_allclose(head, 0.5 * (slopes / np.maximum(lengths, 1)).mean(0), atol=1e-6)


def test_lemma_2_is_above_the_exact_information_of_one_example():
    """Targets are fair signs, so each clipped gradient is ±1, and W is their mean with noise."""
    inner = InnerLoop(step_size=1.0, steps=1, clip_norm=1.0, clip_examples=True, noise_std=1.0)
    learner = metalearn.noisy_reptile(None, SGD, inner=inner, noise_std=1.0, **QUADRATIC)
    support = Examples(np.ones((1, 5, 1)), np.ones((1, 5, 1)), np.ones((1, 5), bool), num_classes=1)
    tasks, grid = Task(np.arange(1), support), np.linspace(-9, 9, 2001)

    def entropy(m):
        heads = np.arange(m + 1)
        density = binom.pmf(heads, m, 0.5) @ norm.pdf(grid, (2 * heads[:, None] - m) / 5)
        return -(density * np.log(density)).sum() * (grid[1] - grid[0])

    exact = np.sqrt((entropy(5) - entropy(4)) / 2)
    found = gap_bounds(learner, learner.init(KEY, tasks), tasks, num_tasks=1)["theorem_2"]
    assert exact < found.terms["within_task"] < 1.1 * exact


def test_a_task_descends_on_its_loss_plus_its_penalty():
    """On a quadratic, g = b − H·U, so λ‖g − c‖² has the slope −2λ·H·(g − c)."""
    plain = metalearn.maml(None, SGD, inner=InnerLoop(steps=0), **QUADRATIC)
    options = {"noise_std": 0.0, "step_size": 0.5, "centre_rate": 0.25}
    learner = metalearn.noisy(plain, penalty=lambda g: 0.1 * optax.tree.vdot(g, g), **options)
    x, y = np.float64(TASKS.query.inputs), np.float64(TASKS.query.targets[..., 0])
    curvatures, pulls = x.transpose(0, 2, 1) @ x / 4, np.einsum("tnd,tn->td", x, y) / 4
    state, weights, centre = learner.init(KEY, TASKS), np.zeros(3), np.zeros(3)
    for _ in range(2):
        state, _ = jax.jit(learner.step)(KEY, state, TASKS)
        own = pulls - curvatures @ weights
        mean = (own + 0.2 * np.einsum("tij,tj->ti", curvatures, own - centre)).mean(0)
        weights, centre = weights + 0.5 * mean, 0.75 * centre + 0.25 * mean
    np.testing.assert_allclose(state.weights["head"][0], weights, atol=1e-5)


def test_a_penalty_voids_the_length_that_reptiles_inner_loop_implies():
    learner = metalearn.noisy(joint_learner(), noise_std=1.0, penalty=optax.tree.sum)
    state, _ = jax.jit(learner.step)(KEY, learner.init(KEY, TASKS), TASKS)
    assert gap_bounds(learner, state, TASKS, num_tasks=4)["theorem_2"].value == np.inf


@pytest.mark.parametrize(
    ("average", "shares"),
    [(tail_average(2), [0, 0, 0, 0.5, 0.5]), (0.5, [1 / 16, 1 / 16, 1 / 8, 1 / 4, 1 / 2])],
)
def test_the_output_can_be_a_weighted_average_of_the_iterates(average, shares):
    learner = metalearn.noisy(following(), noise_std=1.0, average=average)
    states = [learner.init(KEY, tasks := tasks_of(jnp.ones((2, 3))))]
    for key in jax.random.split(KEY, 4):
        states.append(jax.jit(learner.step)(key, states[-1], tasks)[0])
    expected = np.tensordot(shares, [state.weights["head"] for state in states], 1)
    found = learner.adapt(KEY, states[-1], pick(tasks.support, 0)).weights["head"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_a_learned_schedule_beats_a_search_by_hand_on_other_tasks():
    plain = metalearn.maml(None, SGD, inner=InnerLoop(steps=0), **QUADRATIC)
    environment = LinearTasks(np.array([1.0]), spread=0.1, noise_std=0.1, num_support=1)
    sizes = {"loss": lambda y, t: 1 - jnp.exp(-jnp.square(y - t)), "num_tasks": 50, "steps": 2}

    def objective(schedule):
        found = measure_gap(jax.random.key(1), schedule.wrap(plain), environment, runs=300, **sizes)
        bound = gap_bounds(schedule.wrap(plain), found.state, found.example_tasks, num_tasks=50)
        return found.train.value + bound["theorem_2"].value

    start = NoiseSchedule(np.full(2, 0.02), np.full(2, 0.1), 1.0)
    learned, values = learn_schedule(KEY, plain, environment, start, **sizes)
    by_hand = min(objective(NoiseSchedule(x, 1.0, 0.5)) for x in (0.05, 0.1, 0.2))
    assert values[-20:].mean() == pytest.approx(objective(learned), abs=0.01)
    assert objective(learned) < by_hand < objective(start)
    assert (learned.noise_std.shape, learned.clip_norm.shape) == ((2,), ())


class OneRareClass:
    """Inputs that tell nothing of the labels, which are 1 of one class and 199 of the other."""

    def sample(self, key, ids):
        def examples(key):
            inputs = jax.random.normal(key, (len(ids), 200, 8))
            labels = jnp.broadcast_to(jnp.arange(200).clip(max=1), inputs.shape[:2])
            return Examples(inputs, labels, labels < 2, num_classes=2, balanced=True)

        return Task(ids, *map(examples, jax.random.split(key)))


jax.tree_util.register_static(OneRareClass)


def test_a_balanced_loss_counts_a_rare_class_as_few_examples():
    inner = InnerLoop(steps=1, step_size=1, clip_norm=0.1, noise_std=0.05, clip_examples=True)
    learner = metalearn.noisy_reptile(None, SGD, inner=inner, head_bias=False, noise_std=1.0)
    sizes = {"num_tasks": 50, "steps": 0, "runs": 4, "scored_tasks": 50}
    found = measure_gap(KEY, learner, OneRareClass(), loss=zero_one_loss, **sizes)
    bound = gap_bounds(learner, found.state, found.example_tasks, num_tasks=50)["theorem_2"]
    assert bound.value == pytest.approx(np.sqrt(8 * np.log1p(4 / 16) * (1 + 1 / 199) / 8))
    assert bound.value / np.sqrt(50) < found.gap.value < bound.value


def test_one_quiet_step_is_noticed_though_lemma_4_hides_it():
    tasks = tasks_of(jnp.ones((100, 2)))
    trained, claimed = (
        metalearn.noisy(following(), noise_std=noise, clip_norm=1.0)
        for noise in (lambda step: jnp.where(step, 10, 1e-3), 1.0)
    )
    start = trained.init(KEY, tasks)
    state, _ = jax.lax.scan(lambda state, _: trained.step(KEY, state, tasks), start, length=100)
    with pytest.raises(metalearn.InputError, match="less noise"):
        gap_bounds(claimed, state, tasks, num_tasks=100)
