"""Learning the anchors."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn.coding.codes import coding_objective, sparse_codes
from metalearn.tasks import PyTree, safe_divisor


def kmeans_anchors(key: Array, points: Array, num_anchors: int) -> Array:
    """Anchors at the k-means centres of some points. It runs on the host, so it can't be jitted.

    Args:
        key: Seeds the first centres.
        points: `[points, width]`, the vectors that the anchors should cover.
        num_anchors: How many anchors to find.

    Returns:
        The anchors, as `[num_anchors, width]`.
    """
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    seed = int(jax.random.bits(key, dtype=jnp.uint32))
    scale = jax.jit(safe_divisor)(points)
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
    """Improves the anchors on one batch of points, by lowering `coding_objective`.

    It finds the points' `sparse_codes`, and then moves the anchors by Adam with those codes fixed.

    Args:
        anchors: `[anchors, width]`, the anchors so far.
        points: `[points, width]`, the vectors to code.
        locality: The price of weight on far anchors, against the error of rebuilding the point.
        non_negative: Whether weights must be at least zero. Two such codes are at most √2 apart,
            which `bounds.lml_sound` needs.
        iterations: The number of updates of the codes, and then of the anchors.
        learning_rate: Adam's, relative to the spread of the points.

    Returns:
        The new anchors, and a dict whose `objective` is the batch's mean before they moved.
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
