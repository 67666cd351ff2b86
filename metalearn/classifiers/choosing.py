"""Which inputs a classifier would learn most from."""

from numbers import Integral

import numpy as np

from metalearn.classifiers.network import Network
from metalearn.data.dataset import fingerprints
from metalearn.errors import InputError

_REACH, _MOST_REACHED = 5, 1 / 6
"""Weights fall by e over so many rows for each that is wanted, or over this share of the pile."""
_LEAST_WEIGHT, _MOST_ITERATIONS, _MOST_CLUSTERED = 1e-9, 30, 10_000


def check_request(count: int, seed: int) -> None:
    """Refuses what is no number of rows, or no seed."""
    for name, value, least in (("count", count, 1), ("seed", seed, 0)):
        if not (isinstance(value, Integral) and least <= value < 2**31):
            raise InputError(f"--{name} must be a whole number, at least {least}, not {value!r}.")


def most_informative(
    inputs: np.ndarray, count: int, seed: int, network: Network | None = None, ways: int = 0
) -> np.ndarray:
    """Row numbers, the best first: the centres of k-means, weighted by the `network`'s doubt."""
    from sklearn.cluster import KMeans

    if not len(inputs):
        return np.zeros(0, int)
    _, firsts, copies = np.unique(fingerprints(inputs), return_index=True, return_counts=True)
    points, weights = inputs[firsts], copies.astype(float)
    if network:
        blocks = list(network.blocks(len(points), ways))
        top = np.concatenate([np.sort(network.outputs(points[x]))[:, -2:] for x in blocks])
        # Only the order of the margins counts. Chosen rows are hard, and calibrate a fit badly.
        ranks = np.argsort(np.argsort(top[:, 1] - top[:, 0]))
        reach = min(_REACH * count, _MOST_REACHED * len(points))
        weights = weights * np.exp(-ranks / reach) + _LEAST_WEIGHT
        if points.ndim != 2:  # Distances between pixels mean little.
            points = np.concatenate([network.outputs(points[x]) for x in blocks])
    # The points are in the order of their hashes, so among equal weights these are a random few.
    kept = np.sort(np.argsort(-weights, stable=True)[: max(_MOST_CLUSTERED, 10 * count)])
    points, weights, firsts = points[kept].reshape(len(kept), -1), weights[kept], firsts[kept]
    means = KMeans(min(count, len(points)), max_iter=_MOST_ITERATIONS, random_state=seed)
    owners = means.fit_predict(points, sample_weight=weights / weights.mean())
    by_distance = np.argsort(np.linalg.norm(points - means.cluster_centers_[owners], axis=1))
    clusters, nearest = np.unique(owners[by_distance], return_index=True)
    return firsts[by_distance[nearest][np.argsort(-np.bincount(owners, weights)[clusters])]]
