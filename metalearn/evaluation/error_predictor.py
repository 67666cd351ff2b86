"""ĥ: a guess of the root of a task's error, from its support alone.

Any rule gives a valid forecast, and a better one gives a tighter forecast.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.compiling import UNOPTIMISED
from metalearn.models.network import fixed_features, to_unit_length
from metalearn.tasks import Examples

_SHARPNESSES = (4.0, 10.0, 25.0)
_PENALTIES = np.logspace(-3, 2, 11)


@dataclass(frozen=True, eq=False)
class ErrorPredictor:
    """A linear rule. Its statistics are held to the range that it was fitted on."""

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray
    offset: float

    @classmethod
    def fitted(cls, statistics: np.ndarray, errors: np.ndarray) -> Self:
        """Ridge regression of √error on [tasks, statistics], with its penalty cross-validated."""
        spread = np.where(np.ptp(statistics, axis=0) > 1e-6, statistics.std(0), np.inf)
        roots, centre = np.sqrt(errors), statistics.mean(0)
        rows, targets, count = (statistics - centre) / spread, roots - roots.mean(), len(roots)

        def fit(penalty: float) -> tuple[float, np.ndarray]:
            solver = np.linalg.solve(rows.T @ rows + count * penalty * np.eye(len(spread)), rows.T)
            leverages = 1 / count + (rows * solver.T).sum(1)
            left_out = (targets - rows @ (weights := solver @ targets)) / (1 - leverages)
            return left_out @ left_out, weights / spread

        _, weights = min(map(fit, _PENALTIES), key=lambda found: found[0])
        return cls(statistics.min(0), statistics.max(0), weights, roots.mean() - centre @ weights)

    def __call__(self, supports: Examples) -> np.ndarray:
        """[tasks] guesses, for a batch of supports."""
        statistics = np.asarray(support_statistics(supports), np.float64)
        return statistics.clip(self.low, self.high) @ self.weights + self.offset


@partial(jax.jit, compiler_options=UNOPTIMISED)
@jax.vmap
@jax.default_matmul_precision("highest")
def support_statistics(support: Examples) -> Array:
    """A few numbers on how hard each task of a batch looks. They don't depend on the learner."""
    support = support.zero_padding()
    features = fixed_features(None, {}, {}, support.inputs)
    if jnp.issubdtype(support.targets.dtype, jnp.integer):
        return _of_classes(support, to_unit_length(features))
    return _of_targets(support, features)


def _of_classes(support: Examples, features: Array) -> Array:
    """How close the class means lie, and how the nearest mean does with each example left out."""
    members = support.memberships()
    sizes, totals = members.sum(0), members.T @ features
    means, is_there = to_unit_length(totals), sizes > 0
    is_pair = is_there & is_there[:, None] & ~jnp.eye(len(means), dtype=bool)
    between = jnp.where(is_pair, means @ means.T, -1)

    own = (features * to_unit_length(members @ totals - features)).sum(-1)
    rivals = jnp.where(is_there & (members == 0), features @ means.T, -1)
    has_company = support.replace(mask=support.mask & (members @ sizes > 1))
    soft_max = partial(jax.nn.logsumexp, axis=-1, where=support.class_mask)
    doubts = [jax.nn.sigmoid(soft_max(x * rivals) - x * own) for x in _SHARPNESSES]
    errors = [own <= rivals.max(-1), *doubts]
    crowding = [jax.nn.sigmoid(soft_max(x * (between - 0.5))) for x in _SHARPNESSES]
    return jnp.stack(
        [
            jnp.where(is_pair, between, 0).sum() / is_pair.sum().clip(min=1),
            between.max(),
            between.max(-1).mean(where=is_there),
            *(jnp.sqrt(each.mean(where=is_there)) for each in crowding),
            has_company.average(own),
            has_company.average(rivals.max(-1)),
            *(jnp.sqrt(has_company.average(each.astype(float))) for each in errors),
            sizes.max() / sizes.sum(),
        ]
    )


def _of_targets(support: Examples, features: Array) -> Array:
    """The level and the spread of the targets, and of the features."""
    targets = support.targets.reshape(len(features), -1)
    level, centre = support.average(targets.T), support.average(features.T)
    spreads = (support.average(jnp.square(x).sum(-1)) for x in (targets - level, features - centre))
    return jnp.stack([level.mean(), jnp.linalg.norm(level), *map(jnp.sqrt, spreads)])
