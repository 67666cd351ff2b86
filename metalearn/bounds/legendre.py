"""Inverse Legendre duals: inf over 0 < λ < λ_max of (y + ψ(λ))/λ, for y = `information`.

One takes the place of √(2σ²y) in a mutual-information bound when the loss's cumulant generating
function is at most ψ. For test loss minus training loss, ψ must bound the loss's lower tail.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds.numerics import Numbers, floats, root

_LARGEST_SLOPE = 1e12
_SMALLEST_SLOPE = 1e-15


def sub_gaussian_inverse_dual(*, information: Numbers, variance: Numbers) -> Array:
    """The gap that an information y allows, for a sub-Gaussian loss such as a bounded one.

        √(2σ²y), for ψ(λ) = σ²λ²/2

    This is `inverse_dual` in closed form. See Appendix A of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*.

    Args:
        information: y, in nats: a mutual information, over any count that the bound divides it by.
        variance: σ², the variance in ψ.
    """
    information, variance = floats(information, variance)
    return root(2 * variance * information)


def sub_gamma_inverse_dual(*, information: Numbers, variance: Numbers, scale: Numbers) -> Array:
    """The gap that an information y allows, for a sub-gamma loss such as a squared Gaussian.

        √(2σ²y) + c·y, for ψ(λ) = σ²λ²/(2(1 − cλ)) below λ = 1/c

    This is `inverse_dual` in closed form. See Appendix A of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*.

    Args:
        information: y, in nats: a mutual information, over any count that the bound divides it by.
        variance: σ², the variance in ψ.
        scale: c, which says how heavy the tail is. At 0 the loss is sub-Gaussian.
    """
    information, scale = floats(information, scale)
    return sub_gaussian_inverse_dual(
        information=information, variance=variance
    ) + scale * jnp.where(jnp.isinf(information) & (scale == 0), 0, information)


def sub_exponential_inverse_dual(
    *, information: Numbers, variance: Numbers, lambda_max: Numbers
) -> Array:
    """The gap that an information y allows, for a loss with ψ(λ) = σ²λ²/2 below λ_max.

        √(2σ²y) if 2y ≤ σ²·λ_max², and otherwise y/λ_max + σ²·λ_max/2

    This is `inverse_dual` in closed form. See Appendix A of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*.

    Args:
        information: y, in nats: a mutual information, over any count that the bound divides it by.
        variance: σ², the variance in ψ.
        lambda_max: λ_max, the λ up to which ψ holds.
    """
    y, variance, limit = floats(information, variance, lambda_max)
    gaussian = sub_gaussian_inverse_dual(information=y, variance=variance)
    return jnp.where(2 * y <= variance * limit**2, gaussian, y / limit + variance * limit / 2)


def inverse_dual(
    psi: Callable[[Array], Array], *, information: Numbers, lambda_max: Numbers = _LARGEST_SLOPE
) -> Array:
    """The gap that an information y allows, for a loss with any given tail.

        inf over 0 < λ < λ_max of (y + ψ(λ))/λ

    This inverse Legendre dual takes the place of √(2σ²y) in a mutual-information bound. See Lemmas
    A1 and A2 of Jose and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning
    and Applications*.

    It is found by bisection. Every λ gives an upper bound, so the search can only err on the safe
    side. Gradients reach `information`, `lambda_max` and whatever ψ closes over.

    Args:
        psi: ψ, a convex scalar function with ψ(0) = ψ′(0) = 0 that bounds the centred loss's
            cumulant generating function. For test loss minus training loss, it must bound the lower
            tail.
        information: y, in nats: a mutual information, over any count that the bound divides it by.
        lambda_max: λ_max, the λ up to which ψ holds.
    """
    y, limit = floats(information, lambda_max)
    return jnp.vectorize(partial(_minimum, psi))(y, jnp.minimum(limit, _LARGEST_SLOPE))


def _minimum(psi: Callable[[Array], Array], y: Array, limit: Array) -> Array:
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        value, slope = jax.value_and_grad(psi)(middle)
        falling = middle * slope - value < y
        return jax.lax.stop_gradient(
            (jnp.where(falling, middle, low), jnp.where(falling, high, middle))
        )

    bracket = jax.lax.stop_gradient((jnp.full_like(limit, _SMALLEST_SLOPE), limit))
    low, high = jax.lax.fori_loop(0, 80, halve, bracket)
    # At an inner minimum λ's own movement doesn't matter. At the limit, λ moves with it.
    best = jnp.where(high == limit, limit * jax.lax.stop_gradient(low / limit), low)
    return (y + psi(best)) / best
