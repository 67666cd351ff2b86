"""Learning the anchors."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn.coding.codes import coding_objective, sparse_codes
from metalearn.tasks import PyTree, safe_divisor


def kmeans_anchors(key: Array, points: Array, num_anchors: int) -> Array:
    """`[num_anchors, width]` k-means centres. It runs on the host, so it can't be jitted."""
    if not 1 <= num_anchors <= len(points):
        raise ValueError(f"{len(points)} points can't give {num_anchors} anchors.")
    random = np.random.RandomState(int(jax.random.bits(key, dtype=jnp.uint32)))
    scale = jax.jit(safe_divisor)(points)
    scaled = np.asarray(points / scale, jnp.promote_types(scale.dtype, jnp.float32))
    if not np.isfinite(mean := scaled.mean(0)).all():
        raise ValueError("The points hold NaN or infinity.")
    centred = scaled - mean
    return scale * jnp.asarray(_lloyd(centred, _first_centres(random, centred, num_anchors)) + mean)


def _first_centres(random: np.random.RandomState, points: np.ndarray, count: int) -> np.ndarray:
    """Greedy k-means++: each is the best of a few points that are far from those before it."""
    lengths, centres = np.einsum("ij,ij->i", points, points), []
    nearest = np.full(len(points), np.inf)
    tried = (len(points) * random.uniform(size=1)).astype(int)
    for _ in range(count):
        distances = lengths[tried, None] - 2 * (points[tried] @ points.T) + lengths
        distances = distances.clip(0, nearest)
        nearest = distances[best := distances.sum(1).argmin()]
        centres.append(points[tried[best]])
        draws = random.uniform(size=2 + int(np.log(count))) * nearest.sum()
        tried = np.searchsorted(np.cumsum(nearest), draws).clip(max=len(points) - 1)
    return np.stack(centres)


def _lloyd(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Moves each centre to the mean of its points, until they all but stop."""
    from scipy.sparse import csc_array

    tolerance, starts = 1e-4 * np.vdot(points, points) / points.size, np.arange(len(points) + 1)
    blocks = np.array_split(points, 1 + len(points) // 1024)
    for _ in range(50):
        halves = np.square(centres).sum(1) / 2
        owners = np.concatenate([(block @ centres.T - halves).argmax(1) for block in blocks])
        ones = np.ones(len(points), points.dtype)
        members = csc_array((ones, owners, starts), (len(centres), len(points)))
        sizes, before = members.sum(1)[:, None], centres
        centres = np.where(sizes > 0, (members @ points) / sizes.clip(min=1), centres)
        if np.square(centres - before).sum() <= tolerance:
            break
    return centres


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
