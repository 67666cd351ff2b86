"""Optax helpers for the learners' weights."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.bounds.divergences import sq_norm
from metalearn.tasks import PyTree

_DRAWS_AT_A_TIME = 2**15
"""Random numbers: enough to fill a CPU's vectors, and few enough to stay in its cache."""


def trunk_and_head(
    *, trunk: optax.GradientTransformation, head: optax.GradientTransformation
) -> optax.GradientTransformation:
    """One optimiser for the parameters under a key `"trunk"`, and another for the `"head"`."""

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


def minimise_with_draws(
    objective: Callable[[PyTree, PyTree], Array],
    optimizer: optax.GradientTransformation,
    params: PyTree,
    draw: Callable[[Array], PyTree],
    keys: Array,
) -> PyTree:
    """The parameters after one step on `objective(params, draw(key))` for each key.

    Small draws are made for many steps at once, which is faster and gives the same numbers.
    """
    most = _DRAWS_AT_A_TIME // optax.tree.size(params)
    together = max((n for n in range(1, most + 1) if len(keys) % n == 0), default=1)

    def step(carry: PyTree, drawn: PyTree) -> tuple[PyTree, None]:
        return descend(optimizer, jax.grad(objective)(carry[0], drawn), *carry), None

    def steps(carry: PyTree, keys: Array) -> tuple[PyTree, None]:
        return jax.lax.scan(step, carry, jax.vmap(draw)(keys))

    start = params, optimizer.init(params)
    (params, _), _ = jax.lax.scan(steps, start, keys.reshape(-1, together, *keys.shape[1:]))
    return params


def clip_to_norm(tree: PyTree, limit: Array | float | None) -> PyTree:
    """`tree`, shortened to at most `limit`. Unlike Optax's clip, it is differentiable at zero."""
    if limit is None:
        return tree
    factor = limit / jnp.sqrt(jnp.maximum(sq_norm(tree), limit**2))
    return optax.tree.cast_like(optax.tree.scale(factor, tree), tree)
