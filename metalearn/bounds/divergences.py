"""Distances between weights, and between distributions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from metalearn.bounds.numerics import Numbers, check_aligned, floats
from metalearn.tasks import PyTree

_BISECTIONS = 80


def sq_norm(tree: PyTree) -> Array:
    """The sum of the squares of all of a pytree's entries."""
    return sum((jnp.square(leaf).sum() for leaf in jax.tree.leaves(tree)), jnp.asarray(0.0))


def sq_distance(first: PyTree, second: PyTree) -> Array:
    """The squared Euclidean distance between two pytrees."""
    return sq_norm(jax.tree.map(jnp.subtract, first, second))


def gaussian_kl(
    *, posterior_mean: PyTree, posterior_std: PyTree, prior_mean: PyTree, prior_std: PyTree
) -> Array:
    """KL(posterior ‖ prior) of two Gaussians with independent entries, in nats.

    With means μ and standard deviations σ, it is the sum over all entries of

        ln(σ_prior/σ_post) + (σ_post² + (μ_post − μ_prior)²)/(2·σ_prior²) − 1/2

    The four arguments are arrays, or pytrees of one structure.

    Examples:
        >>> float(gaussian_kl(posterior_mean=3.0, posterior_std=1.0, prior_mean=1.0, prior_std=1.0))
        2.0
    """

    def leaf_kl(mean: Array, std: Array, other_mean: Array, other_std: Array) -> Array:
        check_aligned(
            posterior_mean=mean, posterior_std=std, prior_mean=other_mean, prior_std=other_std
        )
        # Logarithms first: the square of an extreme deviation can leave the range of a float.
        log_ratio = jnp.log(std) - jnp.log(other_std)
        shift = (mean - other_mean) * jnp.exp(-jnp.log(other_std))
        return (0.5 * (jnp.expm1(2 * log_ratio) + jnp.square(shift)) - log_ratio).sum()

    parts = jax.tree.map(leaf_kl, posterior_mean, posterior_std, prior_mean, prior_std)
    return sum(jax.tree.leaves(parts), jnp.asarray(0.0))


def hyper_kl(
    *, sq_norm: Numbers, dim: Numbers, posterior_std: Numbers, prior_std: Numbers
) -> Array:
    """KL(hyperposterior ‖ hyperprior), for two Gaussians with one standard deviation each.

        sq_norm/(2·σ_prior²) + dim·(ln(σ_prior/σ_post) + σ_post²/(2·σ_prior²) − 1/2)

    The second part doesn't depend on the means, but a bound that leaves it out is not one.

    Args:
        sq_norm: The squared distance between the two means.
        dim: The number of shared parameters that the Gaussians are over.
    """
    sq_norm, dim, posterior_std, prior_std = floats(sq_norm, dim, posterior_std, prior_std)
    constant = gaussian_kl(
        posterior_mean=0.0, posterior_std=posterior_std, prior_mean=0.0, prior_std=prior_std
    )
    return sq_norm / (2 * prior_std**2) + dim * constant


def binary_kl(*, error: Numbers, risk: Numbers) -> Array:
    """The KL divergence between two coins: an observed `error` q, and a true `risk` p.

    kl(q, p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p))
    """
    error, risk = floats(error, risk)
    return _kl_term(error, risk, risk - error) + _kl_term(1 - error, 1 - risk, error - risk)


def kl_inverse(*, error: Numbers, budget: Numbers) -> Array:
    """The largest true rate p that an observed rate q allows: kl(q, p) ≤ `budget`.

    It bisects `binary_kl` and returns the upper end of its last bracket. Its gradient is implicit,
    and is capped where the true one is infinite: at zero error and at zero budget.

    Args:
        error: q, from 0 to 1.
        budget: The largest divergence allowed, in nats. It is ln(1/δ)/m for m independent trials
            and a chance δ of being wrong.

    Examples:
        >>> round(float(kl_inverse(error=0.0, budget=0.1)), 5)  # 1 − exp(−0.1)
        0.09516
    """
    return _kl_inverse(*jnp.broadcast_arrays(*floats(error, budget)))


def _kl_term(mass: Array, other: Array, gap: Array) -> Array:
    """mass·ln(mass/other), where 0·ln 0 = 0. `gap` is other − mass, without cancellation."""
    empty = mass == 0
    close = jnp.abs(gap) < mass / 2
    near = -jnp.log1p(jnp.where(close, gap, 0) / jnp.where(close, mass, 1))
    far = jnp.log(jnp.where(empty, 1, mass)) - jnp.log(jnp.where(empty, 1, other))
    return mass * jnp.where(close, near, far)


@jax.custom_jvp
@jax.jit
def _kl_inverse(error: Array, budget: Array) -> Array:
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        too_high = binary_kl(error=error, risk=middle) > budget
        return jnp.where(too_high, low, middle), jnp.where(too_high, middle, high)

    _, high = jax.lax.fori_loop(0, _BISECTIONS, halve, (error, jnp.ones_like(error)))
    return jnp.where((error >= 0) & (budget >= 0), high, jnp.nan)


@_kl_inverse.defjvp
def _kl_inverse_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> PyTree:
    risk = _kl_inverse(*primals)
    epsilon = jnp.finfo(risk.dtype).eps
    q, p = (jnp.clip(value, epsilon, 1 - epsilon) for value in (primals[0], risk))
    by_budget = p * (1 - p) / jnp.maximum(p - q, epsilon)
    by_error = jnp.where(p - q > 100 * epsilon, (logit(p) - logit(q)) * by_budget, 1)
    return risk, by_error * tangents[0] + by_budget * tangents[1]
