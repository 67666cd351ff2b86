"""Runs any Flax trunk and the linear head. A trunk of None passes the inputs through.

A trunk's weights come in two parts. Its *params* are learned. Its *statistics* are not: they are
what `MaskedBatchNorm` has measured, and any stored collections, such as stock batch norm's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from metalearn.meshes import with_automatic_axes
from metalearn.models.calling import BATCH_STATS, stock_layers, wanted_arguments
from metalearn.models.normalisation import STATISTICS
from metalearn.models.tracing import reads_bytes
from metalearn.tasks import PyTree, safe_divisor

if TYPE_CHECKING:
    from flax import nnx

Model: TypeAlias = Union[nn.Module, "nnx.Module", None]
"""A Linen or NNX module from a batch of inputs to features, or None for the inputs themselves."""

_STORED = "stored collections"
_LANES = 8


def init_trunk(
    key: Array, trunk: Model, inputs: Array, variables: PyTree = None
) -> tuple[PyTree, PyTree]:
    """Starts a trunk, and parts what is learned from what is only stored.

    Args:
        key: Seeds random params.
        trunk: A Linen or NNX module from inputs to features. None takes the inputs as features. An
            NNX module, or a Linen one that is bound to variables, starts from its own.
        inputs: A batch like those that it will read.
        variables: Pre-trained ones: all the collections, as from `module.init`, or only the params.

    Returns:
        Its params, and its stored statistics, such as those of `nn.BatchNorm`, or None.
    """
    if trunk is None:
        return {} if variables is None else variables, None
    module, own = unbound(trunk)
    if variables is None:
        variables = own
    if variables is None:

        @with_automatic_axes
        def init(key: Array, inputs: Array) -> PyTree:
            arguments = wanted_arguments(module, mask=jnp.ones(len(inputs), bool), train=False)
            with stock_layers(dropout=False):
                return module.init(key, inputs, **arguments)

        variables = {"params": {}} | dict(init(key, inputs))
    if not (isinstance(variables, Mapping) and "params" in variables):
        return variables, None
    stored = dict(flax.core.unfreeze(dict(variables)))
    params, _ = stored.pop("params"), stored.pop(STATISTICS, None)
    return params, {_STORED: stored} if stored else None


def measure_features(
    trunk: Model,
    params: PyTree,
    inputs: Array,
    mask: Array | None = None,
    *,
    statistics: PyTree = None,
    dropout_key: Array | None = None,
) -> tuple[Array, PyTree]:
    """Runs a trunk on a task's support, and measures its normalisation statistics there.

    The trunk and its params are as for `init_trunk`. A `dropout_key` turns dropout on.

    Args:
        inputs: `[examples, ...]`. 8-bit pixels are scaled to [0, 1].
        mask: `[examples]`, False on padding.
        statistics: Earlier ones, as from `init_trunk`. Their stored part is used as it is, and is
            passed on.

    Returns:
        The `[examples, features]` array, and the statistics to give `fixed_features` for queries.
    """
    stored = stored_part(statistics)
    features, measured = _apply(trunk, params, stored, inputs, mask, dropout_key, [STATISTICS])
    return features, {**measured.get(STATISTICS, {}), **(stored or {})}


def fixed_features(
    trunk: Model,
    params: PyTree,
    statistics: PyTree,
    inputs: Array,
    *,
    dropout_key: Array | None = None,
) -> Array:
    """Runs a trunk under given statistics, so that each row depends on its own input alone.

    The `statistics` are those that `measure_features` returned, and the rest is as there.
    """
    return _apply(trunk, params, statistics, inputs, None, dropout_key, [])[0]


def pretraining_features(
    trunk: Model,
    params: PyTree,
    statistics: PyTree,
    inputs: Array,
    mask: Array | None = None,
    dropout_key: Array | None = None,
) -> tuple[Array, PyTree]:
    """Features with stock batch norm measuring too, and the stored statistics that it finds."""
    stored, mutable = stored_part(statistics), [STATISTICS, BATCH_STATS]
    features, measured = _apply(trunk, params, stored, inputs, mask, dropout_key, mutable)
    if BATCH_STATS in measured:
        stored = {_STORED: stored[_STORED] | {BATCH_STATS: measured[BATCH_STATS]}}
    return features, stored


def mixes_examples(trunk: Model, params: PyTree, statistics: PyTree, inputs: ArrayLike) -> bool:
    """Whether, even under fixed statistics, an input's features change with its batch."""

    @jax.jit
    def first_row_twice(params: PyTree, statistics: PyTree, inputs: Array) -> Array:
        _, fixed = measure_features(trunk, params, inputs, statistics=statistics)
        batches = jnp.stack([inputs, jnp.broadcast_to(inputs[0], inputs.shape)])
        return lax.map(lambda batch: fixed_features(trunk, params, fixed, batch)[0], batches)

    among_others, alone = first_row_twice(params, statistics, np.asarray(inputs)[-8:])
    return bool(jnp.abs(among_others - alone).max() > 1e-3 * jnp.abs(alone).max())


def stored_part(statistics: PyTree) -> PyTree:
    """The statistics that no task's examples change, or None."""
    return {_STORED: statistics[_STORED]} if _STORED in (statistics or {}) else None


def measured_part(statistics: PyTree) -> PyTree:
    """The statistics that come from a task's examples."""
    return {name: tree for name, tree in (statistics or {}).items() if name != _STORED}


def as_variables(params: PyTree, statistics: PyTree) -> PyTree:
    """What `init_trunk` turns back into these params and their stored statistics."""
    return {"params": params, **statistics[_STORED]} if stored_part(statistics) else params


def as_linen(trunk: Any) -> nn.Module:
    """The trunk itself, unless it is an NNX module. NNX is slow to import, so that waits."""
    if isinstance(trunk, nn.Module):
        return trunk
    from metalearn.models.from_nnx import FromNNX, nnx

    return FromNNX(trunk) if isinstance(trunk, nnx.Module) else trunk


def unbound(trunk: "nn.Module | nnx.Module") -> tuple[nn.Module, PyTree]:
    """The trunk as a plain Linen module, and the variables that it was bound to or None."""
    module = as_linen(trunk)
    return (module, None) if module.scope is None else module.unbind()


def _apply(
    trunk: Model,
    params: PyTree,
    statistics: PyTree,
    inputs: Array,
    mask: Array | None,
    dropout_key: Array | None,
    mutable: Sequence[str],
) -> tuple[Array, PyTree]:
    if trunk is None:
        return _as_features(inputs), {}
    module, _ = unbound(trunk)
    stored = (statistics or {}).get(_STORED, {})
    variables = {"params": params, STATISTICS: measured_part(statistics), **stored}
    mask = jnp.ones(len(inputs), bool) if mask is None else mask

    @with_automatic_axes
    def apply(variables: PyTree, mask: Array, dropout_key: Array | None, inputs: Array) -> PyTree:
        arguments = wanted_arguments(module, mask=mask, train=dropout_key is not None)
        if dropout_key is not None:  # Flax serves a stream of any other name from "params".
            streams = jax.random.split(dropout_key)
            arguments["rngs"] = {"dropout": streams[0], "params": streams[1]}

        def on_inputs(inputs: Array) -> PyTree:
            with stock_layers(dropout=dropout_key is not None):
                return module.apply(variables, inputs, mutable=mutable, **arguments)

        return _on_floats(on_inputs, inputs)

    try:
        features, measured = apply(variables, mask, dropout_key, inputs)
    except flax.errors.ScopeCollectionNotFound as error:
        error.add_note("Give a pre-trained trunk all its variables, and not only its params.")
        raise
    return _as_features(features), measured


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


def standardised(images: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    """Grey or RGB pixels as three channels, less each one's `mean` and over its `std`."""
    return (as_float(images) - jnp.array(mean, jnp.float32)) / jnp.array(std, jnp.float32)


def as_float(images: Array) -> Array:
    """8-bit pixels scaled to [0, 1]. Anything else is taken as it is."""
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images


def zero_one_loss(logits: Array, targets: Array) -> Array:
    """1 where the largest logit is not the target's. A tie goes to the first of the tied classes.

    NaN logits are wrong. A target that is no class gives NaN.

    Examples:
        >>> zero_one_loss(jnp.zeros((2, 3)), jnp.array([0, 1])).tolist()
        [0.0, 1.0]
    """
    if jnp.ndim(targets) != jnp.ndim(logits) - 1:
        raise ValueError(
            f"Logits of shape {logits.shape} need one class number for each row, "
            f"not targets of shape {targets.shape}."
        )
    is_wrong = (logits.argmax(-1) != targets) | jnp.isnan(logits).any(-1)
    return jnp.where((targets >= 0) & (targets < logits.shape[-1]), is_wrong.astype(float), jnp.nan)
