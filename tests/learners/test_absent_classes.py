"""A task that is padded with classes that it lacks gives what it gives without them."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metalearn
from metalearn.learners import Adaptation, LogisticRegression, bound_objective, theorem_2_objective
from tests.helpers import cluster_tasks, pick, randomised

KEY = jax.random.key(0)
PLACES = np.array([0, 2, 3])
QUIET = {"hyper_std": 0, "weight_std": 0, "adaptation": Adaptation(steps=10)}


def padded(examples):
    has_class = np.broadcast_to(np.isin(range(5), PLACES), (*examples.mask.shape[:-1], 5))
    targets = jnp.asarray(PLACES)[examples.targets]
    return examples.replace(targets=targets, num_classes=5, class_mask=jnp.asarray(has_class))


@pytest.mark.parametrize(
    "learner",
    [
        metalearn.lml(None, optax.sgd(0.1), num_tasks=4, **QUIET),
        pytest.param(
            metalearn.lml(None, optax.sgd(0.1), num_tasks=None, **QUIET), marks=pytest.mark.slow
        ),
        LogisticRegression(),
    ],
    ids=["stored", "fresh", "logistic"],
)
def test_steps_and_predictions_are_the_same(learner):
    @jax.jit
    def learned(tasks):
        state, info = learner.step(KEY, learner.init(KEY, tasks), tasks)
        adapted = learner.adapt(KEY, state, pick(tasks.support, 0))
        return info, learner.predict(adapted, tasks.query.inputs[0])

    tasks = cluster_tasks()
    info, logits = learned(tasks)
    wide_info, wide = learned(tasks.replace(support=padded(tasks.support)))
    chex.assert_trees_all_close(wide_info, info, atol=1e-5)
    np.testing.assert_allclose(wide[:, PLACES], logits, atol=1e-3)
    assert not jax.nn.softmax(wide)[:, [1, 4]].any()


def test_a_global_priors_rows_for_absent_classes_cost_nothing_and_learn_nothing():
    objective = bound_objective(
        lambda errors, task_kls, **_: metalearn.tasks.Breakdown.of_sum(
            empirical=errors.mean(), task_complexity=task_kls.mean(), environment_complexity=0.0
        )
    )
    learner = metalearn.ml_am(None, optax.sgd(1e-3), num_tasks=4, objective=objective, hyper_std=0)
    tasks = cluster_tasks()
    wide_tasks = tasks.replace(support=padded(tasks.support))
    wide = learner.init(KEY, wide_tasks)
    wide = wide._replace(shared=randomised(wide.shared), posteriors=randomised(wide.posteriors))
    narrow = jax.tree.map(lambda leaf: leaf[..., PLACES, :], wide)
    stepped, wide_info = jax.jit(learner.step)(KEY, wide, wide_tasks)
    _, info = jax.jit(learner.step)(KEY, narrow, tasks)
    np.testing.assert_allclose(wide_info["task_complexity"], info["task_complexity"], 1e-5)
    absent = jax.tree.map(lambda leaf: leaf[..., [1, 4], :], (stepped, wide))
    chex.assert_trees_all_equal(*absent)


def test_theorem_2_refuses_absent_classes():
    learner = metalearn.lml(None, optax.sgd(0.1), num_tasks=4, objective=theorem_2_objective())
    tasks = cluster_tasks()
    tasks = tasks.replace(support=padded(tasks.support))
    with pytest.raises(ValueError, match="one number of classes"):
        jax.eval_shape(learner.step, KEY, learner.init(KEY, tasks), tasks)


def test_a_head_refuses_another_number_of_classes():
    narrow, wide = cluster_tasks(ways=5), cluster_tasks(ways=8)
    stored = metalearn.lml(None, optax.sgd(0.1), num_tasks=4)
    with pytest.raises(ValueError, match="5 classes can't serve 8"):
        jax.eval_shape(stored.step, KEY, stored.init(KEY, narrow), wide)
    for learner in (
        metalearn.lml(None, optax.sgd(0.1), num_tasks=None, learn_variances=True),
        metalearn.ml_a(None, optax.sgd(0.1), num_tasks=None),
    ):
        with pytest.raises(ValueError, match="5 classes can't serve 8"):
            jax.eval_shape(learner.adapt, KEY, learner.init(KEY, narrow), pick(wide.support, 0))
