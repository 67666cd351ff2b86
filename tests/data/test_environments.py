"""The environments that check the PAC-Bayes methods against their own papers."""

import jax
import numpy as np
import pytest
from scipy import stats

from metalearn import data

KEY = jax.random.key(0)
IMAGES = np.arange(12 * 16).reshape(12, 4, 4, 1).astype(np.float32)  # Every pixel is unlike any.
LABELS = np.arange(12) // 3
SIZES = {"num_classes": 4, "num_support": 40, "num_query": 40}


def sampled(source, ids):
    return jax.device_get(jax.jit(type(source).sample)(source, KEY, np.array(ids)))


def test_cauchy_tasks_have_the_papers_inputs_peaks_and_kernel():
    tasks = sampled(data.CauchyTasks(num_support=30, num_query=30), range(400))
    x, y = (
        np.concatenate([getattr(part, name) for part in (tasks.support, tasks.query)], 1)
        for name in ("inputs", "targets")
    )
    assert stats.kstest(x.ravel(), stats.truncnorm(-3, 2, scale=2.5).cdf).pvalue > 0.01
    peaks = 6 / (1 + ((x + 1) ** 2).sum(-1)) + 3 / (1 + ((x - 2) ** 2).sum(-1))
    kernel = 0.04 * np.exp(-((x[:, None] - x[:, :, None]) ** 2).sum(-1)) + 0.0025 * np.eye(60)
    residuals = y.reshape(400, 60) - 1 - peaks / np.pi
    whitened = np.linalg.solve(np.linalg.cholesky(kernel), residuals[..., None])
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 0.01


def test_a_task_renames_the_classes_in_one_way_and_keeps_the_images():
    tasks, orders = sampled(data.PermutedLabels(IMAGES, LABELS, **SIZES), range(8)), set()
    for number in range(8):
        pairs, rows = set(), []
        for part in (tasks.support, tasks.query):
            rows.append(found := part.inputs[number, :, 0, 0, 0].astype(int) // 16)
            np.testing.assert_array_equal(part.inputs[number], IMAGES[found])
            pairs |= {*zip(LABELS[found], part.targets[number], strict=True)}
        assert not {*rows[0]} & {*rows[1]}
        assert sorted(new for _, new in pairs) == [0, 1, 2, 3]
        orders.add(frozenset(pairs))
    assert len(orders) > 4


def test_a_task_swaps_the_same_pixels_of_every_image_and_keeps_the_labels():
    source = data.SwappedPixels(IMAGES, LABELS, **SIZES, swaps=2)
    tasks = sampled(source, range(8))
    inputs = np.concatenate([tasks.support.inputs, tasks.query.inputs], 1).reshape(8, 80, 16)
    rows, places = np.divmod(inputs.astype(int), 16)
    np.testing.assert_array_equal(LABELS[rows[:, :40, 0]], tasks.support.targets)
    assert (places == places[:, :1]).all()
    assert (np.sort(places[:, 0]) == np.arange(16)).all()
    assert (places[:, 0] != np.arange(16)).sum(-1).max() == 4
    np.testing.assert_array_equal(sampled(source, [5]).query.inputs[0], tasks.query.inputs[5])
    with pytest.raises(ValueError, match="a label for each"):
        source.replace(labels=LABELS[1:]).sample(KEY, np.arange(1))
