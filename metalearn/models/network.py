"""Runs any Flax trunk and the linear head. A trunk of None passes the inputs through."""

import inspect
from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from metalearn.models.normalisation import STATISTICS
from metalearn.models.tracing import reads_bytes
from metalearn.tasks import PyTree, safe_divisor

_LANES = 8


def init_trunk(key: Array, trunk: nn.Module | None, inputs: Array) -> PyTree:
    """Random parameters for a trunk that reads batches like `inputs`."""
    if trunk is None:
        return {}
    variables = trunk.init(key, inputs, **mask_argument(trunk, jnp.ones(len(inputs), bool)))
    if unknown := sorted(set(variables) - {"params", STATISTICS}):
        raise ValueError(
            f"The trunk keeps the Flax collections {unknown}, which would be shared across tasks. "
            "Replace nn.BatchNorm with metalearn.models.MaskedBatchNorm, or use nn.LayerNorm."
        )
    return variables.get("params", {})


def measure_features(
    trunk: nn.Module | None, params: PyTree, inputs: Array, mask: Array | None = None
) -> tuple[Array, PyTree]:
    """Features normalised by the statistics of these very inputs, and those statistics."""
    if trunk is None:
        return _as_features(inputs), {}
    mask = jnp.ones(len(inputs), bool) if mask is None else mask
    options = {**mask_argument(trunk, mask), "mutable": [STATISTICS]}
    features, measured = _on_floats(partial(trunk.apply, {"params": params}, **options), inputs)
    return _as_features(features), measured.get(STATISTICS, {})


def fixed_features(
    trunk: nn.Module | None, params: PyTree, statistics: PyTree, inputs: Array
) -> Array:
    """Features under given statistics, so that each row depends on its own input alone."""
    if trunk is None:
        return _as_features(inputs)
    variables = {"params": params, STATISTICS: statistics}
    options = mask_argument(trunk, jnp.ones(len(inputs), bool))
    return _as_features(_on_floats(partial(trunk.apply, variables, **options), inputs))


def _on_floats(apply: Callable[[Array], PyTree], inputs: Array) -> PyTree:
    """Hands a trunk floats of at least 32 bits, and 8-bit pixels from 0 to 1."""
    if jnp.issubdtype(inputs.dtype, jnp.floating):
        return apply(inputs.astype(jnp.promote_types(inputs.dtype, jnp.float32)))
    # Scaling twice would be as wrong as not scaling.
    is_unscaled = inputs.dtype == jnp.uint8 and not reads_bytes(apply, inputs)
    return apply(as_float(inputs) if is_unscaled else inputs)


def linear_head(head: Array, features: Array) -> Array:
    """Outputs of a [classes, features + 1] head, whose last column is the bias."""
    return _thin_product(features, head[:, :-1]) + head[:, -1]


@jax.custom_jvp
def _thin_product(features: Array, weights: Array) -> Array:
    """features @ weights.T. With only a few rows of weights, the CPU is faster on whole vectors."""
    padded = jnp.pad(weights, [(0, -len(weights) % _LANES), (0, 0)])
    return (features @ padded.T)[..., : len(weights)]


@_thin_product.defjvp
def _thin_product_jvp(
    given: tuple[Array, Array], moves: tuple[Array, Array]
) -> tuple[Array, Array]:
    (features, weights), (moved_features, moved_weights) = given, moves
    # The barrier keeps the gradient's transpose out of its product, where it is slow.
    by_class = lax.optimization_barrier(jnp.tensordot(moved_weights, features, (1, -1)))
    change = jnp.moveaxis(by_class, 0, -1) + moved_features @ weights.T
    return _thin_product(features, weights), change


def mask_argument(trunk: nn.Module, mask: Array | None) -> dict[str, PyTree]:
    """The keyword argument that hands `mask` to a trunk, if the trunk takes one."""
    return {"mask": mask} if "mask" in inspect.signature(trunk.__call__).parameters else {}


def flatten(inputs: Array) -> Array:
    """One row for each example."""
    return inputs.reshape(len(inputs), -1)


def to_unit_length(rows: Array) -> Array:
    """Each row scaled to length one, from any length. A row of zeros stays as it is."""
    rows = rows / safe_divisor(rows, axis=-1)
    return rows * lax.rsqrt(jnp.square(rows).sum(-1, keepdims=True) + 1e-12)


def _as_features(values: PyTree) -> Array:
    """Rows of at least float32: squaring a narrower type would wrap around or overflow."""
    values = as_float(jnp.asarray(values))
    return flatten(values.astype(jnp.promote_types(values.dtype, jnp.float32)))


def as_float(images: Array) -> Array:
    """8-bit pixels scaled to [0, 1]. Anything else is taken as it is."""
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images
