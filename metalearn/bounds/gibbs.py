"""The exact error of a linear head whose rows are independent Gaussians."""

import math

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
    *,
    mean_logits: Numbers,
    logit_std: Numbers,
    label: Numbers,
    nodes: int | None = None,
    rivals: int | None = None,
) -> Array:
    """The chance that a linear head with random weights misclassifies one input.

    If the head's rows are independent Gaussians, so are its logits, and the chance is

        1 − ∫ φ(t)·Π_{k≠y} Φ((s_y·t + μ_y − μ_k)/s_k) dt

    where φ and Φ are the standard normal density and distribution function.

    Args:
        mean_logits: μ, the mean of each class's logit, as `[classes]`.
        logit_std: s, the logits' standard deviations: one number, or `[classes]`.
        label: y, the number of the true class.
        nodes: None integrates piece by piece, to about 1e-10 in float64 for any s. A number takes
            that many Gauss-Hermite nodes: much quicker, and good while the s are alike.
        rivals: Integrates over only this many other classes, those most likely to beat y. The rest
            are bounded together, so the result is an upper bound, at a cost linear in the classes.

    Examples:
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
    if rivals is None or len(means) <= rivals + 1:
        error = _integrated_error(margins, stds, label, nodes)
    else:
        error = _error_from_above(margins, stds, label, nodes, rivals)
    return jnp.where((label >= 0) & (label < len(means)), error, jnp.nan)


def _error_from_above(
    margins: Array, stds: Array, label: Array, nodes: int | None, rivals: int
) -> Array:
    """Beating one class makes beating another likelier (Harris), so chances may be multiplied."""
    leads = margins * jax.lax.rsqrt(jnp.square(stds[label]) + jnp.square(stds))
    # Any choice of classes gives a bound, and sorting is much quicker in float32.
    threats = (-jax.lax.stop_gradient(leads)).astype(jnp.float32).at[label].set(jnp.inf)
    _, near = jax.lax.top_k(threats, rivals + 1)
    near_error = _integrated_error(margins[near], stds[near], jnp.array(0), nodes)
    losing_chances = ndtr(-leads).at[near].set(0)
    # In logarithms, as a product's gradient is slow. A near-certain loss counts as certain.
    beats_the_far = jnp.exp(jnp.log1p(-losing_chances.clip(max=1 - 1e-6)).sum())
    beats_the_far = jnp.where(losing_chances.max() > 1 - 1e-6, 0, beats_the_far)
    return 1 - (1 - near_error) * beats_the_far


def _integrated_error(margins: Array, stds: Array, label: Array, nodes: int | None) -> Array:
    if nodes is None:
        points, weights = jax.lax.stop_gradient(
            _piecewise_rule(margins / stds[label], stds / stds[label])
        )
    else:
        hermite_points, hermite_weights = np.polynomial.hermite_e.hermegauss(nodes)
        points, weights = floats(hermite_points, hermite_weights / hermite_weights.sum())
    # The nodes lie along the last axis, since a few classes would not fill a CPU's vectors.
    rivals = (label.astype(int) + jnp.arange(1, len(margins))) % len(margins)
    leads = (stds[label] * points + margins[rivals, None]) / stds[rivals, None]
    correct = (jax.lax.erfc(leads * -math.sqrt(0.5)) / 2).prod(0)
    return jnp.minimum((weights * (1 - correct)).sum(), 1)


def _piecewise_rule(margins: Array, stds: Array) -> tuple[Array, Array]:
    """Gauss-Legendre pieces that follow each class's Φ, however narrow its step is."""
    edges = stds[:, None] * jnp.array(_EDGES) - margins[:, None]
    edges = jnp.sort(edges.ravel().clip(-_LIMIT, _LIMIT))
    offsets, weights = np.polynomial.legendre.leggauss(_NODES_PER_PIECE)
    half_widths = jnp.diff(edges)[:, None] / 2
    points = edges[:-1, None] + half_widths * (1 + offsets)
    return points.ravel(), (half_widths * weights * jax.scipy.stats.norm.pdf(points)).ravel()
