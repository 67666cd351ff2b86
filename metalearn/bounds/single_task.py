"""PAC-Bayes bounds on one task's Gibbs risk.

Each holds with probability 1 − `delta`, for all posteriors at once, if the loss lies in [0, 1] and
the prior never saw the m = `num_samples` samples. `error` is the Gibbs error on those samples, and
`kl` is KL(posterior ‖ prior). The terms `empirical` and `complexity` add up to the total.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from metalearn.bounds.divergences import kl_inverse
from metalearn.bounds.numerics import Numbers, catoni_factor, floats, root
from metalearn.tasks import Breakdown


def catoni(
    *, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers, tradeoff: Numbers
) -> Breakdown:
    """(c·error + (KL + ln(1/δ))/m)/(1 − e⁻ᶜ), for a c = `tradeoff` that is fixed beforehand.

    >>> round(float(catoni(error=0.2, kl=1, num_samples=125, delta=0.05, tradeoff=0.5).total), 3)
    0.335
    """
    error, kl, m, delta, c = floats(error, kl, num_samples, delta, tradeoff)
    factor = catoni_factor(c)
    return Breakdown.of_sum(
        empirical=factor * error, complexity=factor * (kl - jnp.log(delta)) / (c * m)
    )


def catoni_tight(
    *, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers, tradeoff: Numbers
) -> Breakdown:
    """(1 − exp(−c·error − (KL + ln(1/δ))/m))/(1 − e⁻ᶜ): `catoni` before its step 1 − e⁻ˣ ≤ x."""
    error, kl, m, delta, c = floats(error, kl, num_samples, delta, tradeoff)
    return _above(error, jnp.expm1(-c * error - (kl - jnp.log(delta)) / m) / jnp.expm1(-c))


def mcallester(*, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers) -> Breakdown:
    """error + √((KL + ln(m/δ))/(2(m − 1)))."""
    error, kl, m, delta = floats(error, kl, num_samples, delta)
    return Breakdown.of_sum(
        empirical=error, complexity=root((kl + jnp.log(m / delta)) / (2 * (m - 1)))
    )


def maurer(*, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers) -> Breakdown:
    """error + √(ε/2), where ε = (KL + ln(2√m/δ))/m."""
    (error,) = floats(error)
    return Breakdown.of_sum(empirical=error, complexity=root(_budget(kl, num_samples, delta) / 2))


def seeger(*, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers) -> Breakdown:
    """The kl form: `kl_inverse` of the error and ε = (KL + ln(2√m/δ))/m."""
    (error,) = floats(error)
    return _above(error, kl_inverse(error=error, budget=_budget(kl, num_samples, delta)))


def seeger_relaxed(
    *, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers
) -> Breakdown:
    """error + 2ε + √(2ε·error), which is above `seeger` and takes errors above one."""
    (error,), budget = floats(error), _budget(kl, num_samples, delta)
    return Breakdown.of_sum(empirical=error, complexity=2 * budget + root(2 * budget * error))


def task_certificate(
    *,
    error: Numbers,
    kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_priors: Numbers = 1,
    form: Callable[..., Breakdown] = seeger,
    draws: Numbers | None = None,
    draws_delta: Numbers | None = None,
    num_posteriors: Numbers = 1,
) -> Breakdown:
    """A single-task bound that pays for a choice of prior, and for an error that was sampled.

    It holds with probability 1 − `delta` − `draws_delta`.

    Args:
        error: The Gibbs error on the certified samples: exact, or the mean of `draws` draws.
        kl: KL(posterior ‖ the chosen prior).
        num_samples: The certified samples only.
        delta: The chance that the samples mislead.
        num_priors: J, the priors that were fixed beforehand to choose from.
        form: A bound of this module, with any `tradeoff` bound to it.
        draws: The number of independent draws of the weights, or None if `error` is exact.
        draws_delta: The chance that the draws mislead.
        num_posteriors: The posteriors whose errors were sampled to choose from.

    Returns:
        Terms `empirical`, `monte_carlo` and `complexity`, which add up to the total.
    """
    if (draws is None) != (draws_delta is None):
        raise ValueError("A sampled error needs both draws and draws_delta.")
    error, delta, num_priors = floats(error, delta, num_priors)
    upper = error
    if draws is not None and draws_delta is not None:
        count, chance, tried = floats(draws, draws_delta, num_posteriors)
        upper = kl_inverse(error=error, budget=jnp.log(2 * tried / chance) / count)
    total = form(error=upper, kl=kl, num_samples=num_samples, delta=delta / num_priors).total
    return Breakdown(
        total, {"empirical": error, "monte_carlo": upper - error, "complexity": total - upper}
    )


def _budget(kl: Numbers, num_samples: Numbers, delta: Numbers) -> Array:
    kl, m, delta = floats(kl, num_samples, delta)
    return (kl + jnp.log(2 * jnp.sqrt(m) / delta)) / m


def _above(error: Array, total: Array) -> Breakdown:
    return Breakdown(total, {"empirical": error, "complexity": total - error})
