"""Checks on the values that a learner is given.

Outside `jit` they raise. Inside it nothing can, so a step keeps its state and reports NaN, and what
is adapted to a task is NaN.
"""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.meshes import replicated
from metalearn.tasks import Examples, PyTree


def check_ids(ids: Array, num_tasks: int | None = None) -> Array:
    """Whether a batch's ids are distinct and in range."""
    if ids.ndim != 1:
        raise ValueError(f"`step` takes a batch of tasks, but the ids have shape {ids.shape}.")
    ordered = jnp.sort(replicated(ids))
    valid = (ordered[0] >= 0) & (jnp.diff(ordered) > 0).all()
    if num_tasks is not None:
        valid &= ordered[-1] < num_tasks
    if _is_known_false(valid):
        limit = "" if num_tasks is None else f" to {num_tasks - 1}, as num_tasks is {num_tasks}"
        raise ValueError(f"A batch needs distinct task ids from 0{limit}, not {ids}.")
    return valid


def check_labels(examples: Examples | None) -> Array:
    """Whether every real example's label is a class. Regression targets always pass."""
    if examples is None:
        return jnp.array(True)
    targets, mask, ways = examples.targets, examples.mask, examples.num_classes
    if targets.shape[: mask.ndim] != mask.shape:
        raise ValueError(f"Targets of shape {targets.shape} don't fit a mask of {mask.shape}.")
    if ways == 1 or targets.ndim > mask.ndim or not jnp.issubdtype(targets.dtype, jnp.integer):
        return jnp.array(True)
    is_class = (targets >= 0) & (targets < ways)
    if examples.class_mask is not None:
        is_class &= jnp.take_along_axis(examples.class_mask, targets, -1, mode="clip")
    strays = jnp.logical_and(mask, ~is_class)
    if _is_known_false(valid := ~strays.any()):
        raise ValueError(
            f"Labels must run from 0 to {ways - 1}, as num_classes is {ways}, and be in any "
            f"class_mask, but one is {targets[strays][0]}."
        )
    return valid


def require(condition: Array | bool, message: str) -> None:
    """Raises `ValueError` for a bad setting. One that is a tracer has no value to check."""
    if _is_known_false(condition):
        raise ValueError(message)


def is_zero(setting: Array | float) -> bool:
    """Whether a setting is known to be zero, so that its term can be left out."""
    return _is_known_false(setting != 0)


def all_finite(tree: PyTree) -> Array:
    """Whether no entry is NaN or infinite. A gradient can be, while its loss is finite."""
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)], bool).all()


def finite_or_zero(tree: PyTree) -> PyTree:
    """The tree, or zeros if any entry isn't finite."""
    is_finite = all_finite(tree)
    return jax.tree.map(lambda leaf: jnp.where(is_finite, leaf, 0), tree)


def flagged(tree: PyTree, valid: Array) -> PyTree:
    """The tree or, if what it came from wasn't valid, NaN in place of all its floats."""

    def flag(leaf: Array) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(valid, leaf, jnp.nan) if is_float else leaf

    return jax.tree.map(flag, tree)


def _is_known_false(value: Array | bool) -> bool:
    return not isinstance(value, jax.core.Tracer) and not value
