import jax
import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from metalearn import data
from metalearn.evaluation import choose_metric
from metalearn.models import Metric


def sources(spreads):
    """Training and validation classes, whose centres differ in the first four features alone."""
    random, labels = np.random.RandomState(0), np.repeat(range(30), 20)
    centres = random.normal(size=(30, 8)) * (np.arange(8) < 4)
    x = centres[labels] + spreads * random.normal(size=(600, 8))
    dataset = data.dataset_from_arrays(x / np.linalg.norm(x, axis=1, keepdims=True), labels)
    pools = (data.class_pool(dataset, x) for x in np.split(np.array(dataset.class_names), [20]))
    return [
        data.TaskSource(jax.random.key(0), x, dataset.inputs, ways=3, shots=1, queries=5)
        for x in pools
    ]


@pytest.mark.parametrize("shrinkage", [0.3, 1.0])
def test_whitening_is_the_inverse_root_of_the_shrunk_covariance(x64, shrinkage):
    random, labels = np.random.RandomState(0), np.repeat(range(3), [5, 9, 20])
    x = random.normal(size=(34, 4)) @ random.normal(size=(4, 4)) + labels[:, None]
    within = np.mean([np.cov(x[labels == label].T, bias=True) for label in range(3)], axis=0)
    shrunk = (1 - shrinkage) * within + shrinkage * np.trace(within) / 4 * np.eye(4)
    wanted = x @ fractional_matrix_power(shrunk, -0.5)
    metric = Metric.whitening(x, labels, classes=3, shrinkage=shrinkage)
    np.testing.assert_allclose(metric(x), wanted / np.linalg.norm(wanted, axis=1)[:, None], 1e-8)
    other = Metric(random.normal(size=(4, 4)))
    np.testing.assert_allclose(metric.then(other)(x), other(metric(x)), 1e-8)


@pytest.mark.slow
def test_a_metric_is_kept_only_where_it_helps():
    options = {"steps": 50, "learning_rate": 1e-2, "validation_tasks": 100}
    noisy = sources(np.repeat([0.3, 2.0], 4))
    whitened = choose_metric(jax.random.key(0), *noisy, **options | {"steps": 0})
    chosen = choose_metric(jax.random.key(0), *noisy, **options)
    assert chosen.accuracy - 0.05 > whitened.accuracy > chosen.plain_accuracy + 0.03
    assert (chosen.shrinkage < 1, chosen.steps > 0) == (True, True)
    lengths = np.linalg.norm(chosen.metric.matrix, axis=1)
    assert lengths[4:].max() < 0.5 * lengths[:4].min()
    nothing = choose_metric(jax.random.key(0), *sources(np.zeros(8)), **options)
    assert (nothing.shrinkage, nothing.steps) == (1, 0)
    np.testing.assert_array_equal(nothing.metric.matrix, np.eye(8))
