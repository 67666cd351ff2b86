import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import metalearn
from metalearn import Examples, Task
from metalearn.learners import (
    Adaptation,
    PriorPredictor,
    nearest_mean_prior,
    penalised_loss,
    trunk_and_head,
)
from metalearn.models import Conv4
from metalearn.training import Checkpoints, gathered
from tests.helpers import WIDTH, NormalisedTrunk, cluster_tasks, pick, randomised

KEY = jax.random.key(0)


def random_state(learner, tasks):
    state = jax.jit(learner.init)(KEY, tasks)
    return state._replace(shared=randomised(state.shared), posteriors=randomised(state.posteriors))


@pytest.fixture(scope="module", params=[None, NormalisedTrunk()], ids=["frozen", "adapted"])
def prior_of(request):
    learner = metalearn.lml(request.param, optax.sgd(1.0), num_tasks=4)
    state, prior = random_state(learner, cluster_tasks()), jax.jit(learner.prior)
    return lambda examples: prior(state, examples)


@given(order=st.permutations(range(12)))
def test_the_prior_ignores_the_order_of_samples(prior_of, order):
    support = pick(cluster_tasks().support, 0)
    shuffled = support.take(jnp.array(order))
    chex.assert_trees_all_close(prior_of(shuffled), prior_of(support), atol=1e-5)


@given(new_labels=st.permutations(range(3)))
def test_the_prior_follows_a_relabelling(prior_of, new_labels):
    support, new_labels = pick(cluster_tasks().support, 0), jnp.array(new_labels)
    relabelled = prior_of(support.replace(targets=new_labels[support.targets]))
    head = prior_of(support).mean["head"]
    np.testing.assert_allclose(relabelled.mean["head"][new_labels], head, atol=1e-6)
    assert np.ptp(head, axis=0).min() > 1e-3


def test_the_objective_is_equation_11_with_the_hyper_term_weighted_by_b_over_n():
    learner = metalearn.lml(
        None,
        optax.sgd(1.0),
        num_tasks=4,
        hyper_penalty=0.7,
        task_penalty=2.0,
        weight_std=0,
        hyper_std=0,
    )
    tasks = cluster_tasks()
    tasks = tasks.replace(
        support=tasks.support.replace(mask=tasks.support.mask.at[3, :2].set(False))
    )
    state = random_state(learner, tasks)
    _, info = jax.jit(learner.step)(KEY, state, pick(tasks, jnp.array([3, 1])))

    predictor, loss, distance = np.asarray(state.shared.mean["head"]), 0, 0
    for task in (3, 1):
        support = jax.device_get(pick(tasks.support, task))
        inputs, targets, codes = (
            x[support.mask] for x in (support.inputs, support.targets, support.codes)
        )
        head = np.asarray(state.posteriors.mean["head"][task])
        log_probabilities = log_softmax(inputs @ head[:, :-1].T + head[:, -1], axis=1)
        loss -= log_probabilities[np.arange(len(targets)), targets].mean()
        mean_codes = np.stack([codes[targets == label].mean(0) for label in range(3)])
        distance += 2.0 / len(targets) * ((head - mean_codes @ predictor) ** 2).sum()
    hyper = 2 / 4 * 0.7 * (predictor**2).sum()
    expected = {"loss": loss, "task_complexity": distance, "environment_complexity": hyper}
    assert info == pytest.approx({**expected, "objective": loss + distance + hyper}, rel=1e-5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "model", [None, pytest.param(Conv4(2), marks=pytest.mark.slow)], ids=["frozen", "conv4"]
)
@pytest.mark.parametrize("nonlinear", [False, True])
def test_gradients_match_finite_differences(model, nonlinear):
    def users_objective(batch):
        return jnp.sqrt(jnp.prod(batch.losses) + batch.sq_distances.sum() + batch.hyper_sq_norm)

    objective = users_objective if nonlinear else None
    learner = metalearn.lml(model, optax.sgd(1.0), num_tasks=2, objective=objective, batch_size=8)
    tasks = cluster_tasks(2)
    if model is not None:
        images = np.random.RandomState(0).normal(size=(2, 12, 16, 16, 1))
        tasks = tasks.replace(support=tasks.support.replace(inputs=images))
    state, step = random_state(learner, tasks), jax.jit(learner.step)
    stepped, _ = step(KEY, state, tasks)

    for part in ("shared", "posteriors"):
        params = getattr(state, part)
        direction = randomised(optax.tree.zeros_like(params), seed=3)
        ahead, behind = (
            step(
                KEY, state._replace(**{part: optax.tree.add_scale(params, size, direction)}), tasks
            )
            for size in (1e-6, -1e-6)
        )
        gradient = optax.tree.sub(params, getattr(stepped, part))
        slope = (ahead[1]["objective"] - behind[1]["objective"]) / 2e-6
        np.testing.assert_allclose(optax.tree.vdot(gradient, direction), slope, rtol=1e-5)


def test_the_noise_has_the_stated_standard_deviations():
    def moments(batch):
        drawn = batch.priors.mean["head"]
        return metalearn.Breakdown.of_sum(
            weights=batch.losses.mean(), hyper=jnp.square(drawn).mean()
        )

    learner = metalearn.ml_a(
        None,
        optax.sgd(1.0),
        num_tasks=1,
        objective=moments,
        loss=lambda outputs, targets: jnp.square(outputs).mean(-1),
        weight_std=0.5,
        hyper_std=2.0,
    )
    tasks = cluster_tasks(1)
    tasks = tasks.replace(support=tasks.support.replace(inputs=0 * tasks.support.inputs))
    step = jax.jit(jax.vmap(learner.step, (0, None, None)))
    _, info = step(jax.random.split(KEY, 2000), learner.init(KEY, tasks), tasks)
    assert (info["weights"].mean(), info["hyper"].mean()) == pytest.approx((0.25, 4.0), rel=0.06)


def test_a_step_touches_only_its_own_posteriors_and_their_optimiser_state():
    learner, tasks = metalearn.lml(None, optax.adam(0.1), num_tasks=4), cluster_tasks()
    state, step = learner.init(KEY, tasks), jax.jit(learner.step)
    for ids in ([2, 0], [3, 2]):
        state, _ = step(KEY, state, pick(tasks, jnp.array(ids)))
    assert state.posterior_moments[0].count.tolist() == [1, 0, 2, 1]
    assert state.posteriors.mean["head"].any((1, 2)).tolist() == [True, False, True, True]


@pytest.mark.slow
def test_the_work_of_a_step_does_not_grow_with_the_number_of_tasks():
    def cost(num_tasks):
        learner = metalearn.lml(NormalisedTrunk(), optax.adam(0.1), num_tasks=num_tasks)
        state = jax.eval_shape(learner.init, KEY, cluster_tasks())
        step = jax.jit(learner.step, donate_argnums=1).lower(KEY, state, cluster_tasks()).compile()
        memory = step.memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes

    assert cost(100_000) <= 1.1 * cost(10)


@pytest.mark.parametrize("ids", [[0, 4], [1, 1], [-1, 2]])
def test_bad_task_ids_are_never_silent(ids):
    learner = metalearn.lml(None, optax.adam(0.1), num_tasks=4)
    tasks = cluster_tasks(2).replace(id=jnp.array(ids))
    state = learner.init(KEY, tasks)
    with pytest.raises(ValueError, match="distinct task ids from 0 to 3"):
        learner.step(KEY, state, tasks)
    after, info = jax.jit(learner.step)(KEY, state, tasks)
    assert np.isnan(info["objective"])
    chex.assert_trees_all_equal(after, state)


def test_a_recentred_state_pays_nothing_for_what_it_has_learned_and_can_be_donated():
    learner, tasks = metalearn.lml(None, optax.adam(0.1), num_tasks=4), cluster_tasks()
    state = random_state(learner, tasks).recentred()
    _, info = jax.jit(learner.step, donate_argnums=1)(KEY, state, tasks)
    assert info["environment_complexity"] == 0


def test_trunk_and_head_move_at_their_own_rates():
    optimizer = trunk_and_head(trunk=optax.adam(1e-3), head=optax.adam(0.1))
    learner, tasks = metalearn.lml(NormalisedTrunk(), optimizer, num_tasks=4), cluster_tasks()
    state = random_state(learner, tasks)
    after, _ = jax.jit(learner.step)(KEY, state, tasks)
    for part in ("shared", "posteriors"):
        moved = optax.tree.sub(getattr(after, part).mean, getattr(state, part).mean)
        sizes = {name: optax.tree.norm(moved[name], ord="inf") for name in moved}
        assert sizes == pytest.approx({"trunk": 1e-3, "head": 0.1}, rel=1e-3)


def test_regression_reaches_the_ridge_solution_around_the_prior():
    random = np.random.RandomState(0)
    inputs, targets = random.normal(size=(1, 20, 3)), random.normal(size=(1, 20, 1))
    tasks = Task(jnp.arange(1), Examples(inputs, targets, np.ones((1, 20), bool), num_classes=1))
    adaptation = Adaptation(
        steps=300, optimizer=optax.sgd(0.1), objective=penalised_loss(task_penalty=5)
    )
    learner = metalearn.ml_a(
        None,
        optax.sgd(1.0),
        num_tasks=1,
        loss=optax.squared_error,
        weight_std=0,
        adaptation=adaptation,
    )
    state = random_state(learner, tasks)
    posterior = jax.jit(learner.adapt)(KEY, state, pick(tasks.support, 0))
    design, prior = np.c_[inputs[0], np.ones(20)], state.shared.mean["head"].T
    ridge = np.linalg.solve(design.T @ design + 5 * np.eye(4), design.T @ targets[0] + 5 * prior)
    np.testing.assert_allclose(posterior.mean["head"].T, ridge, atol=1e-4)


def scaled_means(params, examples, shape):
    return params * nearest_mean_prior().predict({}, examples, shape)


@pytest.mark.parametrize(
    "predictor", [None, PriorPredictor(lambda *_: jnp.zeros(()), scaled_means)], ids=["lcc", "own"]
)
def test_the_learned_prior_classifies_new_tasks_with_more_ways(predictor):
    learner = metalearn.lml(None, optax.adam(0.05), num_tasks=40, prior_predictor=predictor)
    tasks, new = cluster_tasks(40), cluster_tasks(50, ways=4, seed=1)
    state, step = learner.init(KEY, tasks), jax.jit(learner.step)
    for key in jax.random.split(KEY, 200):
        state, _ = step(key, state, tasks)
    priors = jax.vmap(learner.prior, (None, 0))(state, new.support)
    logits = jax.vmap(learner.predict)(priors, new.query.inputs)
    assert (logits.argmax(-1) == new.query.targets).mean() > 0.7


def test_the_nearest_mean_prior_picks_the_nearest_mean():
    learner, tasks = (
        metalearn.scratch(None, prior_predictor=nearest_mean_prior()),
        cluster_tasks(noise=3),
    )
    task = pick(tasks, 0)
    logits = learner.predict(
        learner.prior(learner.init(KEY, tasks), task.support), task.query.inputs
    )
    means = task.support.inputs.reshape(3, 4, WIDTH).mean(1)
    distances = np.linalg.norm(task.query.inputs[:, None] - means, axis=-1)
    np.testing.assert_array_equal(logits.argmax(-1), distances.argmin(-1))


def test_transductive_predictions_depend_on_the_other_queries():
    learner = metalearn.lml(NormalisedTrunk(), optax.sgd(1.0), num_tasks=4, transductive=True)
    task = pick(cluster_tasks(), 0)
    prior = learner.prior(random_state(learner, cluster_tasks()), task.support)
    some, every = (learner.predict(prior, task.query.inputs[:count]) for count in (3, 12))
    assert not np.allclose(some, every[:3], atol=1e-3)


def test_misuse_is_explained():
    tasks = cluster_tasks()
    with pytest.raises(ValueError, match="at least 1"):
        metalearn.lml(None, optax.sgd(1.0), num_tasks=0)
    with pytest.raises(ValueError, match=r"Set Examples\.codes"):
        metalearn.lml(None, optax.sgd(1.0), num_tasks=4).init(
            KEY, tasks.replace(support=tasks.support.replace(codes=None))
        )
    learner = metalearn.ml_a(None, optax.sgd(1.0), num_tasks=4)
    with pytest.raises(ValueError, match="3 classes can't serve 2"):
        learner.prior(learner.init(KEY, tasks), pick(cluster_tasks(ways=2).support, 0))


def test_a_checkpoint_of_more_seeds_than_tasks_keeps_every_seed(tmp_path):
    learner = metalearn.ml_a(NormalisedTrunk(), optax.adam(0.1), num_tasks=4)
    init = jax.jit(jax.vmap(learner.init, (0, None)))
    states = init(jax.random.split(KEY, 6), cluster_tasks())
    chex.assert_trees_all_equal(gathered(states), states)
    Checkpoints(tmp_path).save(1, states)
    template = jax.tree.map(jnp.zeros_like, states)
    chex.assert_trees_all_equal(Checkpoints(tmp_path).restore(template)[1], states)
