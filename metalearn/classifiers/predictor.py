"""A saved classifier's logits, computed as its certificate computed them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.compiling import jitted_for
from metalearn.data.dataset import fingerprints
from metalearn.data.encoder import rows_at_a_time
from metalearn.evaluation.predicting import is_transductive, predict_each, with_spread
from metalearn.learners import Learner
from metalearn.models.network import fixed_features
from metalearn.platforms import whole_blocks
from metalearn.tasks import Gaussian, PyTree, standard_normal_like

_OUTPUTS_AT_A_TIME = 2**22


class Predictor:
    """One fit's compiled predictions.

    Args:
        learner: Gives the outputs. A transductive one gets all rows as one batch.
        weights: The `frozen` trunk or None, and what was `adapted`.
        offsets: What is added to each output.
        exact_head: Whether only the head is random, and is applied in float64.
        temperature: What the outputs are then divided by.
    """

    def __init__(
        self,
        learner: Learner,
        weights: PyTree,
        offsets: Sequence[float],
        exact_head: bool = False,
        temperature: float = 1.0,
    ) -> None:
        self._weights = {name: weights[name] for name in ("frozen", "adapted")}
        self._offsets, self._exact_head, self._temperature = offsets, exact_head, temperature
        self._together = is_transductive(learner)
        self._compute = jitted_for(_features_and_noise if exact_head else _logits, learner)

    def outputs(self, rows: np.ndarray, key: Array | None = None) -> np.ndarray:
        """[rows, outputs] in float64.

        Args:
            rows: The inputs, as an encoder gives them.
            key: With a row's content, it fixes that row's draw of the weights. None takes the mean.
        """
        size, weights = len(rows) if self._together else rows_at_a_time(), self._weights
        hashes, outputs = fingerprints(rows).view("<u4").reshape(-1, 2), np.empty((len(rows), 0))
        for block in whole_blocks(len(rows), size):
            found = jax.device_get(self._compute(key, weights, rows[block], hashes[block]))
            logits = _head_logits(weights["adapted"], *found) if self._exact_head else found
            if (first := block[0]) == 0:
                outputs = np.empty((len(rows), logits.shape[1]))
            outputs[first : first + size] = logits[: len(rows) - first]
        outputs += self._offsets
        outputs /= self._temperature
        return outputs

    def blocks(self, count: int, ways: int) -> list[slice]:
        """Rows whose outputs fit in memory together."""
        size = count if self._together else max(_OUTPUTS_AT_A_TIME // ways, 1)
        return [slice(start, start + size) for start in range(0, count, size)]


def _head_logits(posterior: Gaussian, features: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    design = np.column_stack([features, np.ones(len(features))])
    logits = design @ np.asarray(posterior.mean["head"], np.float64).T
    if noise is None:
        return logits
    return logits + np.einsum("rf,cf,rcf->rc", design, np.asarray(posterior.std["head"]), noise)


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


@jax.default_matmul_precision("highest")
def _logits(learner: Any, key: Array | None, weights: PyTree, rows: Array, hashes: Array) -> Array:
    adapted, inputs = weights["adapted"], _encoded(weights, rows)
    if key is None:
        return with_spread(learner, adapted, inputs, predict_each(learner, adapted, inputs))

    def with_own_draw(row_and_hash: tuple[Array, Array]) -> Array:
        row, hash = row_and_hash
        drawn = adapted.replace(mean=adapted.sample(_own_key(key, hash)))
        return learner.predict(drawn, row[None])[0]

    return jax.lax.map(with_own_draw, (inputs, hashes))


def _encoded(weights: PyTree, rows: Array) -> Array:
    return rows if weights["frozen"] is None else weights["frozen"](rows)


def _own_key(key: Array, hash: Array) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, hash[0]), hash[1])
