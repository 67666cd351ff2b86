"""The NumPy fit of a small head, against scikit-learn and against the compiled one."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from metalearn import Examples
from metalearn.classifiers import linear
from metalearn.classifiers.fitter import OutOfFold, ranks_of
from metalearn.classifiers.linear import Names, fit_on_the_host
from metalearn.evaluation.holdout import held_out_mask
from metalearn.evaluation.problem_base import HoldoutShape


def uneven_classes(seed, unit=1.0):
    random, labels = np.random.RandomState(seed), np.repeat([0, 1, 2], [4, 9, 20])
    inputs = 5 + random.normal(size=(3, 6))[labels] + random.normal(size=(len(labels), 6))
    return np.float32(unit * inputs), labels


@pytest.mark.parametrize(("seed", "unit", "penalty"), [(0, 1, 1), (1, 1e20, 0.1), (2, 1e-20, 5)])
def test_it_is_scikit_learns_balanced_fit(seed, unit, penalty):
    inputs, labels = uneven_classes(seed, unit)
    fitted = fit_on_the_host(
        inputs, labels, 1 / np.bincount(labels)[labels], penalty, np.zeros((3, 6)), None
    )
    features, shares = (
        (inputs - fitted.centre) / fitted.scale,
        1 / (3 * np.bincount(labels)[labels]),
    )
    peer = LogisticRegression(C=1 / (penalty * shares @ shares), tol=1e-9)
    expected = peer.fit(np.float64(features), labels, shares).predict_proba(features)
    np.testing.assert_allclose(softmax(linear.logits_of(fitted, inputs), 1), expected, atol=2e-3)


def test_a_large_task_gets_the_same_fit_from_the_compiled_program(monkeypatch):
    (inputs, labels), random = uneven_classes(3), np.random.RandomState(0)
    examples = Examples(inputs, labels, labels >= 0, num_classes=3, balanced=True)
    left_out, found = np.arange(len(labels)) % 4 == 0, []
    names = [Names(np.float32(random.normal(size=(3, 6)) / 20), are) for are in (True, False)]
    for most in (10**9, 0):
        monkeypatch.setattr(linear, "_SMALL_FIT", most)
        fits = [linear.Logistic(examples, x).fit(0.5, left_out) for x in (None, *names)]
        found.append([softmax(linear.logits_of(fit, inputs), 1) for fit in fits])
    np.testing.assert_allclose(*found, atol=3e-3)


def test_the_padded_ranks_hold_out_what_a_run_would():
    inputs, labels = uneven_classes(0)
    examples, key = Examples(inputs, labels, labels >= 0, num_classes=3), jax.random.key(1)
    shape = HoldoutShape.of(examples)
    expected = jax.jit(held_out_mask, static_argnums=0)(shape, key, examples)
    np.testing.assert_array_equal(ranks_of(key, labels) <= shape.held_out // 3, expected)


@pytest.mark.parametrize("scale", [0.1, 3, 50])
def test_the_temperature_is_the_one_that_scipy_finds(scale):
    labels, rows = np.arange(60) % 4, np.arange(60)
    logits = scale * (2 * np.eye(4)[labels] + np.random.RandomState(0).normal(size=(60, 4)))
    rivals = (logits - 1e9 * np.eye(4)[labels]).argmax(1)

    def loss(log_temperature):
        found = log_softmax(logits / np.exp(log_temperature), 1)
        return -(61 * found[rows, labels] + found[rows, rivals]).sum() / 62

    best = minimize_scalar(loss, bounds=(-7, 7))
    found = OutOfFold.of(logits, labels, balanced=True).calibrated()
    np.testing.assert_allclose(found, (np.exp(best.x), best.fun), rtol=5e-3)
