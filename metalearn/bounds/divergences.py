"""Distances between weights, and between distributions."""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.tasks import PyTree


def sq_norm(tree: PyTree) -> Array:
    """The sum of the squares of all of a pytree's entries."""
    return sum((jnp.square(leaf).sum() for leaf in jax.tree.leaves(tree)), jnp.asarray(0.0))


def sq_distance(first: PyTree, second: PyTree) -> Array:
    """The squared Euclidean distance between two pytrees."""
    return sq_norm(jax.tree.map(jnp.subtract, first, second))


def gaussian_kl(
    *, posterior_mean: PyTree, posterior_std: PyTree, prior_mean: PyTree, prior_std: PyTree
) -> Array:
    """KL(posterior ‖ prior) of two diagonal Gaussians over arrays or pytrees of one structure.

    >>> float(gaussian_kl(posterior_mean=3.0, posterior_std=1.0, prior_mean=1.0, prior_std=1.0))
    2.0
    """

    def leaf_kl(mean: Array, std: Array, other_mean: Array, other_std: Array) -> Array:
        # Logarithms first: the ratio of two extreme variances can leave the range of a float.
        log_ratio = jnp.log(std) - jnp.log(other_std)
        shift = (mean - other_mean) * jnp.exp(-jnp.log(other_std))
        return (0.5 * (jnp.expm1(2 * log_ratio) + jnp.square(shift)) - log_ratio).sum()

    parts = jax.tree.map(leaf_kl, posterior_mean, posterior_std, prior_mean, prior_std)
    return sum(jax.tree.leaves(parts), jnp.asarray(0.0))
