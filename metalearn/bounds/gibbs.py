"""The exact error of a linear head whose rows are independent Gaussians."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from metalearn.bounds.numerics import Numbers, floats

_LIMIT = 8.5
_EDGES = (-_LIMIT, -5.5, -3.5, -2, -0.7, 0.7, 2, 3.5, 5.5, _LIMIT)
_NODES_PER_PIECE = 8


def gibbs_error_linear_head(
    *, mean_logits: Numbers, logit_std: Numbers, label: Numbers, nodes: int | None = None
) -> Array:
    """The chance that independent Gaussian logits misclassify one input.

    It is 1 − ∫φ(t)·Π_{k≠y} Φ((s_y·t + μ_y − μ_k)/s_k) dt.

    Args:
        mean_logits: μ, [classes].
        logit_std: s, one number or [classes].
        label: y.
        nodes: None integrates piece by piece, to about 1e-10 in float64 for any s. A number takes
            that many Gauss-Hermite nodes: much quicker, and good while the s are alike.

    >>> round(float(gibbs_error_linear_head(mean_logits=[0] * 5, logit_std=1, label=2)), 5)
    0.8
    """
    means, stds = jnp.broadcast_arrays(*floats(mean_logits, logit_std))
    chex.assert_rank(means, 1)
    label = jnp.asarray(label)
    # Only ratios matter. Rescaling and clipping keep them, and their gradients, finite.
    scale = jax.lax.stop_gradient(jnp.maximum(stds.max(), 1e-30))
    margins = jnp.clip((means[label] - means) / scale, -100, 100)
    stds = jnp.maximum(stds / scale, 1e-12)

    if nodes is None:
        points, weights = jax.lax.stop_gradient(
            _piecewise_rule(margins / stds[label], stds / stds[label])
        )
    else:
        hermite_points, hermite_weights = np.polynomial.hermite_e.hermegauss(nodes)
        points, weights = floats(hermite_points, hermite_weights / hermite_weights.sum())
    beaten = ndtr((stds[label] * points[:, None] + margins) / stds)
    correct = jnp.where(jnp.arange(len(means)) == label, 1, beaten).prod(-1)
    return jnp.minimum((weights * (1 - correct)).sum(), 1)


def _piecewise_rule(margins: Array, stds: Array) -> tuple[Array, Array]:
    """Gauss-Legendre pieces that follow each class's Φ, however narrow its step is."""
    edges = stds[:, None] * jnp.array(_EDGES) - margins[:, None]
    edges = jnp.sort(edges.ravel().clip(-_LIMIT, _LIMIT))
    offsets, weights = np.polynomial.legendre.leggauss(_NODES_PER_PIECE)
    half_widths = jnp.diff(edges)[:, None] / 2
    points = edges[:-1, None] + half_widths * (1 + offsets)
    return points.ravel(), (half_widths * weights * jax.scipy.stats.norm.pdf(points)).ravel()
