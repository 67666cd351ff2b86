"""Learning the anchors."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn.coding.codes import coding_objective, sparse_codes
from metalearn.tasks import PyTree, safe_divisor


def kmeans_anchors(key: Array, points: Array, num_anchors: int) -> Array:
    """The k-means centres of [points, width] points. It runs on the host, so it can't be jitted."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    seed = int(jax.random.bits(key, dtype=jnp.uint32))
    scale = safe_divisor(points)
    # Threads add their partial sums in any order, which would change the last bits.
    with threadpool_limits(1):
        clusters = KMeans(num_anchors, max_iter=50, random_state=seed).fit(
            np.asarray(points / scale)
        )
    return scale * jnp.asarray(clusters.cluster_centers_)


@jax.default_matmul_precision("highest")
def alternating_step(
    anchors: Array,
    points: Array,
    *,
    locality: float = 0.05,
    non_negative: bool = False,
    iterations: int = 60,
    learning_rate: float = 1e-4,
) -> tuple[Array, dict[str, Array]]:
    """One round on a batch: update the codes `iterations` times, then the anchors as often.

    The anchors move by Adam, with `learning_rate` relative to the spread of the points.
    Returns the new anchors, and the batch's mean objective before they moved.
    """
    codes = sparse_codes(
        points, anchors, locality=locality, non_negative=non_negative, iterations=iterations
    )
    adam = optax.adam(learning_rate * jnp.sqrt(points.var(0).mean()))

    def objective(anchors: Array) -> Array:
        return coding_objective(points, codes, anchors, locality=locality).mean()

    def update(_: int, carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        anchors, moments = carry
        change, moments = adam.update(jax.grad(objective)(anchors), moments)
        return anchors + change, moments

    moved, _ = jax.lax.fori_loop(0, iterations, update, (anchors, adam.init(anchors)))
    return moved, {"objective": objective(anchors)}
