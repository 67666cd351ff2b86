"""Coders. A code is a fixed function of its own point and the anchors, and sums to one."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from metalearn.tasks import safe_divisor

_TINY = 1e-20


@jax.default_matmul_precision("highest")
def coding_objective(points: Array, codes: Array, anchors: Array, *, locality: float) -> Array:
    """How badly codes γ on anchors u describe each point x.

        ‖x − Σγᵤu‖² + locality·Σ|γᵤ|·‖x − u‖²

    This is equation 12 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond
    Global Prior*, with locality = β/α. The printed equation lacks the factor |γᵤ|, without which
    nothing makes a code local.
    """
    chex.assert_shape(codes, (len(points), len(anchors)))
    reconstruction = jnp.square(points - codes @ anchors).sum(-1)
    return reconstruction + locality * (jnp.abs(codes) * _sq_distances(points, anchors)).sum(-1)


@jax.default_matmul_precision("highest")
def closed_form_codes(points: Array, anchors: Array, *, locality: float = 0.05) -> Array:
    """Each point's code, by one linear solve.

        γ ∝ (D·Dᵀ + locality·diag(d⁴/mean(d²)) + ε·mean(d²)·I)⁻¹·1

    D's rows run from the point to each anchor, and d holds their lengths. ε = 1e-6 covers a point
    that lies on an anchor.

    Returns:
        The codes, as `[points, anchors]`. Each row sums to one, and may have negative entries.

    Examples:
        >>> closed_form_codes(jnp.array([[0.5]]), jnp.array([[0.0], [1.0]])).round(3).tolist()
        [[0.5, 0.5]]
    """
    chex.assert_rank([points, anchors], 2)

    def code(point: Array) -> Array:
        offsets = anchors - point
        offsets = offsets / safe_divisor(offsets)
        # The solution is the same at any scale, and mean(d²) = 1 keeps the system well scaled.
        offsets = offsets / jnp.sqrt(jnp.square(offsets).sum(-1).mean() + _TINY)
        gram = offsets @ offsets.T
        system = gram + jnp.diag(locality * jnp.square(jnp.diag(gram)) + 1e-6)
        weights = jnp.linalg.solve(system, jnp.ones(len(anchors), system.dtype))
        return weights / weights.sum()

    return jax.vmap(code)(points)


@jax.default_matmul_precision("highest")
def sparse_codes(
    points: Array,
    anchors: Array,
    *,
    locality: float = 0.05,
    non_negative: bool = False,
    iterations: int = 200,
) -> Array:
    """The codes that minimise `coding_objective`. Far anchors get weights of exactly zero.

    Args:
        non_negative: Whether weights must be at least zero. Two such codes are at most √2 apart,
            which `bounds.lml_sound` needs.
        iterations: The number of steps of the solver, ADMM.

    Returns:
        The codes, as `[points, anchors]`. Each row sums to one.
    """
    chex.assert_rank([points, anchors], 2)
    # Codes sum to one, so shifting or scaling points and anchors together changes nothing.
    centre = anchors.mean(0)
    scale = safe_divisor(anchors - centre)
    points, anchors = (points - centre) / scale, (anchors - centre) / scale
    stiffness = (0.3 + 3 * locality) * jnp.square(anchors).sum(-1).mean() + _TINY
    inverse = jnp.linalg.inv(2 * anchors @ anchors.T / stiffness + jnp.eye(len(anchors)))
    pull = 2 * points @ anchors.T / stiffness
    sq_distances = _sq_distances(points, anchors)
    thresholds = locality * sq_distances / stiffness

    def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        sparse, dual = carry
        dense = (pull + sparse - dual) @ inverse
        # The anchors are centred, so the constraint's multiplier shifts all weights equally.
        shifted = dense + (1 - dense.sum(-1, keepdims=True)) / len(anchors) + dual
        sparse = jnp.maximum(shifted - thresholds, 0)
        if not non_negative:
            sparse += jnp.minimum(shifted + thresholds, 0)
        return sparse, shifted - sparse

    nearest = jax.nn.one_hot(sq_distances.argmin(-1), len(anchors), dtype=pull.dtype)
    # Shifting all thresholds alike leaves the optimum alone: this dual starts far points near it.
    start = jnp.broadcast_to(thresholds.min(-1, keepdims=True), nearest.shape)
    codes, _ = jax.lax.fori_loop(0, iterations, iterate, (nearest, start))
    totals = codes.sum(-1, keepdims=True)
    return jnp.where(totals > 0.1, codes / jnp.maximum(totals, 0.1), nearest)


def _sq_distances(points: Array, anchors: Array) -> Array:
    sq_norms = jnp.square(points).sum(-1)[:, None] + jnp.square(anchors).sum(-1)
    return jnp.maximum(sq_norms - 2 * points @ anchors.T, 0)
