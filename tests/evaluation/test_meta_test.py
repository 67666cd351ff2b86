import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import ttest_1samp

import metalearn
from metalearn import Examples, scratch
from metalearn.evaluation import accuracy, mean_interval, score_task
from metalearn.evaluation.gap import task_loss
from metalearn.learners import Adaptation
from metalearn.tasks import map_rows
from tests.helpers import NormalisedTrunk, cluster_tasks, pick


def test_the_interval_is_students():
    values = [0.2, 0.9, 0.4, 0.7]
    mean, ci95 = mean_interval(values)
    assert (mean - ci95, mean + ci95) == pytest.approx(ttest_1samp(values, 0).confidence_interval())
    assert mean_interval([0.5]) == (0.5, None)


def test_accuracy_gives_ties_to_the_first_class_skips_padding_and_shows_divergence():
    logits = jnp.array([[2.0, 1.0], [2.0, 1.0], [0.0, 0.0], [np.nan, 0.0]])
    examples = Examples(logits, jnp.array([0, 1, 0, 0]), jnp.arange(4) < 3, num_classes=2)
    assert accuracy(logits, examples) == pytest.approx(2 / 3)
    assert np.isnan(accuracy(logits, examples.replace(mask=jnp.ones(4, bool))))


@pytest.mark.slow
def test_the_distance_from_a_zero_prior_is_one_unless_nothing_moves():
    tasks, key = cluster_tasks(), jax.random.key(0)
    for steps, distance in ((0, 0), (3, 1)):
        learner = scratch(None, adaptation=Adaptation(steps=steps))
        scores = score_task(key, learner, learner.init(key, tasks), pick(tasks, 0))
        assert scores["prior_distance"] == pytest.approx(distance)


@pytest.mark.parametrize("name", ["proto", "ml_a"])
def test_padded_queries_stay_out_of_a_transductive_learners_statistics(name):
    tasks, key = cluster_tasks(), jax.random.key(0)
    more = {"num_tasks": len(tasks.id), "adaptation": Adaptation(steps=1)} if name == "ml_a" else {}
    learner = getattr(metalearn, name)(NormalisedTrunk(), optax.sgd(0.1), transductive=True, **more)

    @jax.jit
    def with_and_without_padding(tasks):
        state, task = learner.init(key, tasks), pick(tasks, 0)
        query = map_rows(lambda rows: jnp.concatenate([rows, jnp.zeros_like(rows)]), task.query)
        query = query.replace(inputs=jnp.where(query.mask[:, None], query.inputs, jnp.nan))
        loss = optax.softmax_cross_entropy_with_integer_labels
        return [
            (task_loss(key, learner, state, each, loss), score_task(key, learner, state, each))
            for each in (task.replace(query=query), task)
        ]

    padded, plain = map(jax.tree.leaves, with_and_without_padding(tasks))
    np.testing.assert_allclose(padded, plain, rtol=1e-5)
