"""Optax helpers for the learners' weights."""

import jax
import jax.numpy as jnp
import optax

from metalearn.bounds.divergences import sq_norm
from metalearn.tasks import PyTree


def trunk_and_head(
    *, trunk: optax.GradientTransformation, head: optax.GradientTransformation
) -> optax.GradientTransformation:
    """One optimiser for the trunk's parameters, and another for the head and its predictor."""

    def labels(params: PyTree) -> PyTree:
        return jax.tree.map_with_path(
            lambda path, _: next(
                entry.key for entry in path if getattr(entry, "key", None) in {"trunk", "head"}
            ),
            params,
        )

    return optax.partition({"trunk": trunk, "head": head}, labels)


def descend(
    optimizer: optax.GradientTransformation, gradient: PyTree, params: PyTree, moments: PyTree
) -> tuple[PyTree, PyTree]:
    """The parameters and the optimiser's state after one update."""
    updates, moments = optimizer.update(gradient, moments, params)
    return optax.apply_updates(params, updates), moments


def clip_to_norm(tree: PyTree, limit: float | None) -> PyTree:
    """`tree`, shortened to at most `limit`. Unlike Optax's clip, it is differentiable at zero."""
    if limit is None:
        return tree
    return optax.tree.scale(limit / jnp.sqrt(jnp.maximum(sq_norm(tree), limit**2)), tree)
