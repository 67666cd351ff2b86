import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn import bounds
from metalearn.learners import theorem_1_objective, theorem_2_objective
from tests.helpers import WIDTH, cluster_tasks, pick, randomised

KEY = jax.random.key(0)
COMMON = {"num_tasks": 4, "delta": 0.1}
THEOREM = {"weight_std": 0.5, "task_tradeoff": 1, "environment_tradeoff": 1, **COMMON}


def constant_loss(outputs, targets):
    return jnp.full(len(outputs), 0.25)


def one_step(factory, **options):
    learner = factory(None, optax.sgd(1.0), num_tasks=4, loss=constant_loss, **options)
    tasks = cluster_tasks()
    state = learner.init(KEY, tasks)
    state = state._replace(
        shared=randomised(state.shared), posteriors=randomised(state.posteriors, seed=1)
    )
    _, info = jax.jit(learner.step)(KEY, state, pick(tasks, slice(2)))
    return jax.device_get(
        (state.shared, pick(state.posteriors, slice(2)), pick(tasks.support, slice(2)), info)
    )


@pytest.mark.parametrize(
    ("factory", "options", "bound"),
    [
        (metalearn.ml_am, {}, bounds.ml_am_mcallester),
        (metalearn.ml_am, {"bound": bounds.ml_am_seeger}, bounds.ml_am_seeger),
        (metalearn.ml_pl, {}, bounds.ml_pl),
    ],
)
def test_the_baselines_minimise_their_bounds(factory, options, bound):
    shared, posteriors, _, info = one_step(
        factory, hyper_std=1e-9, complexity_weight=0.5, **options
    )
    log_ratios = posteriors.log_variance["head"] - shared.log_variance["head"]
    shifts = (posteriors.mean["head"] - shared.mean["head"]) ** 2 / np.exp(
        shared.log_variance["head"]
    )
    kls = (np.exp(log_ratios) + shifts - 1 - log_ratios).sum((1, 2)) / 2
    hyper_kl = 2 * 3 * (WIDTH + 1) * (np.log(2000 / 1e-9) - 0.5)
    value = bound(
        errors=[0.25] * 2, task_kls=kls, hyper_kl=hyper_kl, num_samples=12, **COMMON
    ).total
    np.testing.assert_allclose(info["objective"], 0.25 + 0.5 * (value - 0.25), rtol=1e-4)


def test_ml_a_can_minimise_theorem_1():
    shared, posteriors, _, info = one_step(
        metalearn.ml_a, objective=theorem_1_objective(), weight_std=0.5
    )
    expected = bounds.ml_a_sound(
        errors=[0.25] * 2,
        sq_distances=((posteriors.mean["head"] - shared.mean["head"]) ** 2).sum((1, 2)),
        hyper_sq_norm=(shared.mean["head"] ** 2).sum(),
        num_samples=12,
        dim=3 * (WIDTH + 1),
        **THEOREM,
    )
    np.testing.assert_allclose(info["objective"], expected.total, rtol=1e-5)


def test_lml_can_minimise_theorem_2():
    shared, posteriors, support, info = one_step(
        metalearn.lml, objective=theorem_2_objective(), weight_std=0.5, hyper_std=0.2
    )
    predictor, mean_codes = shared.mean["head"], support.codes.reshape(2, 3, 4, -1).mean(2)
    expected = bounds.lml_sound(
        errors=[0.25] * 2,
        sq_distances=((posteriors.mean["head"] - mean_codes @ predictor) ** 2).sum((1, 2)),
        hyper_sq_norm=(predictor**2).sum(),
        spectral_sq_norm=np.linalg.norm(predictor, 2) ** 2,
        class_counts=np.full((2, 3), 4),
        mean_code_sq_norms=(mean_codes**2).sum(-1),
        code_diameter=np.sqrt(2),
        row_dim=WIDTH + 1,
        hyper_std=0.2,
        **THEOREM,
    )
    np.testing.assert_allclose(info["objective"], expected.total, rtol=1e-5)


def train(learner, steps):
    tasks, step = cluster_tasks(), jax.jit(learner.step)
    state, history = learner.init(KEY, tasks), []
    for key in jax.random.split(KEY, steps):
        state, info = step(key, state, tasks)
        history.append(float(info["loss"]))
    return state, history


def test_theorem_2_trains_from_a_predictor_of_zeros():
    objective = theorem_2_objective(complexity_weight=1e-6)
    state, history = train(
        metalearn.lml(None, optax.adam(0.05), num_tasks=4, objective=objective), 50
    )
    assert history[-1] < history[0] / 2
    assert 0 < np.abs(state.shared.mean["head"]).max() < np.inf


def test_variances_start_near_minus_ten_and_each_is_learned():
    learner = metalearn.ml_am(None, optax.adam(0.05), num_tasks=4, complexity_weight=0.01)
    np.testing.assert_allclose(train(learner, 0)[0].shared.log_variance["head"], -10, rtol=1e-6)
    state, _ = train(learner, 50)
    assert len(np.unique(state.shared.log_variance["head"])) == 3 * (WIDTH + 1)
    prior = learner.prior(state, pick(cluster_tasks().support, 0))
    assert prior.std["head"].min() > np.exp(-5)


def test_amit_and_meir_need_two_tasks():
    learner, tasks = metalearn.ml_am(None, optax.sgd(1.0), num_tasks=1), cluster_tasks(1)
    with pytest.raises(ValueError, match="at least 2 tasks"):
        jax.eval_shape(learner.step, KEY, learner.init(KEY, tasks), tasks)
