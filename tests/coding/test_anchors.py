import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.cluster import KMeans

from metalearn.coding import kmeans_anchors


@pytest.mark.parametrize("seed", range(4))
def test_the_anchors_are_scikit_learns_centres(seed):
    points, key = (
        np.float32(5 + np.random.RandomState(seed).normal(size=(1500, 6))),
        jax.random.key(seed),
    )
    expected = KMeans(12, max_iter=50, random_state=int(jax.random.bits(key, dtype=jnp.uint32)))
    found = kmeans_anchors(key, points, 12)
    np.testing.assert_allclose(found, expected.fit(points).cluster_centers_, atol=1e-4)


def test_fewer_distinct_points_than_anchors_give_those_points():
    found = kmeans_anchors(jax.random.key(0), jnp.eye(2).repeat(5, 0), 4)
    np.testing.assert_allclose(np.unique(found, axis=0), [[0, 1], [1, 0]], atol=1e-6)


@pytest.mark.parametrize("points", [jnp.ones((2, 3)), jnp.full((9, 3), jnp.nan)])
def test_too_few_points_or_bad_ones_are_refused(points):
    with pytest.raises(ValueError, match="points"):
        kmeans_anchors(jax.random.key(0), points, 3)
