"""A saved classifier's logits, computed as its certificate computed them."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.data.dataset import fingerprints
from metalearn.learners import Learner
from metalearn.models.network import fixed_features
from metalearn.tasks import PyTree, standard_normal_like

_BLOCK = 32


def predict_logits(
    key: Array | None,
    learner: Learner,
    weights: PyTree,
    rows: np.ndarray,
    *,
    together: bool,
    exact_head: bool,
) -> np.ndarray:
    """[rows, classes] in float64.

    Args:
        key: With a row's content, it fixes that row's draw of the weights. None takes their mean.
        learner: Gives the outputs.
        weights: The `frozen` trunk or None, and what was `adapted`.
        rows: The inputs.
        together: Whether all rows are one batch, as transductive normalisation needs.
        exact_head: Whether only the head is random. Its certificate was computed in float64, which
            tells logits apart that tie in float32, so it is applied in float64 too.
    """
    size = len(rows) if together else _BLOCK
    blocks = np.arange(len(rows) + -len(rows) % size).clip(max=len(rows) - 1).reshape(-1, size)
    hashes = fingerprints(rows).view("<u4").reshape(-1, 2)
    compute = _exact_head_logits if exact_head else _logits
    logits = [compute(learner, key, weights, rows[block], hashes[block]) for block in blocks]
    return np.concatenate(logits, dtype=np.float64)[: len(rows)]


def _exact_head_logits(
    learner: Any, key: Array | None, weights: PyTree, rows: np.ndarray, hashes: np.ndarray
) -> np.ndarray:
    features, noise = jax.device_get(_features_and_noise(learner, key, weights, rows, hashes))
    design, posterior = np.column_stack([features, np.ones(len(rows))]), weights["adapted"]
    logits = design @ np.asarray(posterior.mean["head"], np.float64).T
    if noise is None:
        return logits
    return logits + np.einsum("rf,cf,rcf->rc", design, np.asarray(posterior.std["head"]), noise)


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _features_and_noise(
    learner: Any, key: Array | None, weights: PyTree, rows: Array, hashes: Array
) -> tuple[Array, Array | None]:
    posterior, inputs = weights["adapted"], _encoded(weights, rows)
    features = fixed_features(learner.model, posterior.mean["trunk"], posterior.statistics, inputs)
    if key is None:
        return features, None
    draw = jax.vmap(lambda hash: standard_normal_like(_own_key(key, hash), posterior.mean)["head"])
    return features, draw(hashes)


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _logits(learner: Any, key: Array | None, weights: PyTree, rows: Array, hashes: Array) -> Array:
    adapted, inputs = weights["adapted"], _encoded(weights, rows)
    if key is None:
        return learner.predict(adapted, inputs)

    def with_own_draw(row_and_hash: tuple[Array, Array]) -> Array:
        row, hash = row_and_hash
        drawn = adapted.replace(mean=adapted.sample(_own_key(key, hash)))
        return learner.predict(drawn, row[None])[0]

    return jax.lax.map(with_own_draw, (inputs, hashes))


def _encoded(weights: PyTree, rows: Array) -> Array:
    return rows if weights["frozen"] is None else weights["frozen"](rows)


def _own_key(key: Array, hash: Array) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, hash[0]), hash[1])
