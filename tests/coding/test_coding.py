from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from metalearn.coding import (
    alternating_step,
    closed_form_codes,
    coding_objective,
    kmeans_anchors,
    sparse_codes,
)

CODERS = {
    "closed-form": jax.jit(closed_form_codes),
    "sparse": jax.jit(sparse_codes),
    "non-negative": jax.jit(partial(sparse_codes, non_negative=True)),
}


def points_and_anchors(seed=0, width=3, anchors=7):
    random = np.random.RandomState(seed)
    return random.normal(size=(5, width)), random.normal(size=(anchors, width))


@pytest.mark.parametrize("name", CODERS)
@given(
    seed=st.integers(0, 999), scale=st.sampled_from([1e-3, 1, 1e3]), count=st.sampled_from([1, 7])
)
def test_codes_sum_to_one_even_on_or_far_from_an_anchor(name, seed, scale, count):
    points, anchors = points_and_anchors(seed, anchors=count)
    points[0], points[1] = anchors[0], 100 * points[1]
    codes = CODERS[name](scale * points, scale * anchors)
    np.testing.assert_allclose(codes.sum(-1), 1, atol=1e-4)
    assert codes[0, 0] > 0.99
    assert name != "non-negative" or codes.min() >= 0


@pytest.mark.parametrize("name", CODERS)
def test_a_code_depends_on_its_own_point_alone(name):
    points, anchors = points_and_anchors()
    alone, together = CODERS[name](points[:1], anchors), CODERS[name](points, anchors)
    np.testing.assert_allclose(alone, together[:1], atol=1e-5)


def test_closed_form_codes_follow_the_formula():
    points, anchors = points_and_anchors()
    for point, code in zip(points, closed_form_codes(points, anchors), strict=True):
        offsets = anchors - point
        sq = (offsets**2).sum(1)
        system = offsets @ offsets.T + np.diag(0.05 * sq**2 / sq.mean() + 1e-6 * sq.mean())
        weights = np.linalg.solve(system, np.ones(len(anchors)))
        np.testing.assert_allclose(code, weights / weights.sum(), atol=1e-4)


@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize("locality", [0.01, 0.05, 1.0])
def test_sparse_codes_reach_scipys_minimum(non_negative, locality):
    points, anchors = points_and_anchors()
    count = len(anchors)
    codes = sparse_codes(points, anchors, locality=locality, non_negative=non_negative)
    values = coding_objective(points, codes, anchors, locality=locality)

    def objective(parts, point):
        plus, minus = parts.reshape(2, count)
        residual = point - (plus - minus) @ anchors
        return residual @ residual + locality * (plus + minus) @ ((anchors - point) ** 2).sum(1)

    for point, value in zip(points, values, strict=True):
        best = minimize(
            objective,
            np.r_[np.full(count, 1 / count), np.zeros(count)],
            args=(point,),
            bounds=[(0, None)] * count + [(0, 0 if non_negative else None)] * count,
            constraints={
                "type": "eq",
                "fun": lambda parts: parts[:count].sum() - parts[count:].sum() - 1,
            },
            tol=1e-12,
        )
        assert value == pytest.approx(best.fun, rel=0.01)


def test_alternation_lowers_the_objective():
    points = jnp.asarray(np.random.RandomState(0).normal(size=(64, 6)))
    step = jax.jit(partial(alternating_step, learning_rate=0.01))
    anchors, values = 0.3 * points[:4], []
    for _ in range(6):
        anchors, info = step(anchors, points)
        values.append(info["objective"])
    assert np.all(np.diff(values) < 0)


def test_kmeans_finds_separated_clusters():
    centres = np.array([[-10.0], [0.0], [10.0]])
    points = np.concatenate([centres - 1, centres + 1])
    np.testing.assert_allclose(np.sort(kmeans_anchors(jax.random.key(0), points, 3), 0), centres)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
@pytest.mark.parametrize("coder", [closed_form_codes, sparse_codes])
def test_codes_are_the_same_at_any_scale(coder, scale):
    points = jnp.asarray(np.random.RandomState(0).normal(size=(12, 4)))

    def codes(points):
        return coder(points, kmeans_anchors(jax.random.key(0), points, 3))

    np.testing.assert_allclose(codes(scale * points), codes(points), atol=1e-4)
