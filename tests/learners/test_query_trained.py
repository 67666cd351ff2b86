import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

from metalearn.learners import lcc_prior, query_trained_lml
from tests.helpers import cluster_tasks, pick

KEY = jax.random.key(0)


def test_the_first_step_is_the_closed_form_gradient_on_the_queries():
    tasks, learner = cluster_tasks(), query_trained_lml(optax.sgd(1.0), prior_predictor=lcc_prior())
    state, info = jax.jit(learner.step)(KEY, learner.init(KEY, tasks), tasks)
    mean_codes = np.reshape(tasks.support.codes, (4, 3, 4, -1)).mean(2)
    residuals = np.eye(3)[tasks.query.targets] - softmax(np.zeros(3))
    inputs = np.pad(tasks.query.inputs, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    expected = np.einsum("tkc,tqk,tqd->cd", mean_codes, residuals, inputs) / (4 * 12)
    np.testing.assert_allclose(state.shared.mean["head"], expected, atol=1e-5)
    assert info["objective"] == pytest.approx(np.log(3))


def test_with_class_means_the_untrained_prior_picks_the_nearest_mean():
    tasks, learner = cluster_tasks(noise=1.5), query_trained_lml(optax.sgd(1.0))
    task, state = pick(tasks, 0), learner.init(KEY, tasks)
    means = np.reshape(task.support.inputs, (3, 4, -1)).mean(1)
    nearest = np.linalg.norm(task.query.inputs[:, None] - means, axis=-1).argmin(-1)
    logits = learner.predict(learner.prior(state, task.support), task.query.inputs)
    np.testing.assert_array_equal(logits.argmax(-1), nearest)
    with pytest.raises(ValueError, match="trains on queries"):
        learner.step(KEY, state, tasks.replace(query=None))
