import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import ttest_1samp

from metalearn import Examples
from metalearn.evaluation import accuracy, mean_interval


def test_the_interval_is_students():
    values = [0.2, 0.9, 0.4, 0.7]
    mean, ci95 = mean_interval(values)
    assert (mean - ci95, mean + ci95) == pytest.approx(ttest_1samp(values, 0).confidence_interval())
    assert mean_interval([0.5]) == (0.5, None)


def test_accuracy_shares_ties_skips_padding_and_shows_divergence():
    logits = jnp.array([[2.0, 1.0], [2.0, 1.0], [0.0, 0.0], [np.nan, 0.0]])
    examples = Examples(logits, jnp.array([0, 1, 0, 0]), jnp.arange(4) < 3, num_classes=2)
    assert accuracy(logits, examples) == pytest.approx(0.5)
    assert np.isnan(accuracy(logits, examples.replace(mask=jnp.ones(4, bool))))
