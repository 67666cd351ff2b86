"""PAC-Bayes bounds on one task's Gibbs risk."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from metalearn.bounds.divergences import kl_inverse
from metalearn.bounds.numerics import Numbers, catoni_factor, floats, root
from metalearn.tasks import Breakdown


def catoni(
    *, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers, tradeoff: Numbers
) -> Breakdown:
    """Catoni's PAC-Bayes bound on one task's Gibbs error on new inputs.

        (c·error + (KL + ln(1/δ))/m)/(1 − e⁻ᶜ)

    It holds with probability 1 − δ, for all posteriors at once, if the loss lies in [0, 1] and the
    prior never saw the samples. It is Theorem 4 of *Localized Meta-Learning*.

    Args:
        error: The Gibbs error on the samples: the mean loss of weights drawn from the posterior.
        kl: KL(posterior ‖ prior), in nats.
        tradeoff: c, above 0 and fixed before the samples are seen. A larger one weighs the error
            more and the KL less.

    Returns:
        The bound, with terms `empirical` and `complexity` that add up to it.

    Examples:
        >>> bound = catoni(error=0.2, kl=1, num_samples=125, delta=0.05, tradeoff=0.5)
        >>> round(float(bound.total), 3)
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
    """Catoni's bound in its tighter form: `catoni` before its step 1 − e⁻ˣ ≤ x.

        (1 − exp(−c·error − (KL + ln(1/δ))/m))/(1 − e⁻ᶜ)

    Its conditions, arguments and terms are those of `catoni`.
    """
    error, kl, m, delta, c = floats(error, kl, num_samples, delta, tradeoff)
    return _above(error, jnp.expm1(-c * error - (kl - jnp.log(delta)) / m) / jnp.expm1(-c))


def mcallester(*, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers) -> Breakdown:
    """McAllester's PAC-Bayes bound on one task's Gibbs error on new inputs.

        error + √((KL + ln(m/δ))/(2(m − 1)))

    Its conditions, arguments and terms are those of `catoni`.
    """
    error, kl, m, delta = floats(error, kl, num_samples, delta)
    return Breakdown.of_sum(
        empirical=error, complexity=root((kl + jnp.log(m / delta)) / (2 * (m - 1)))
    )


def seeger(*, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers) -> Breakdown:
    """Seeger's PAC-Bayes bound on one task's Gibbs error on new inputs: the *kl form*.

        kl_inverse(error, ε), where ε = (KL + ln(2√m/δ))/m

    Its conditions, arguments and terms are those of `catoni`.
    """
    (error,) = floats(error)
    return _above(error, kl_inverse(error=error, budget=_budget(kl, num_samples, delta)))


def seeger_relaxed(
    *, error: Numbers, kl: Numbers, num_samples: Numbers, delta: Numbers
) -> Breakdown:
    """A looser `seeger` in closed form. It takes errors above one too, as an objective must.

        error + 2ε + √(2ε·error), where ε = (KL + ln(2√m/δ))/m

    Its conditions, arguments and terms are those of `catoni`.
    """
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

    It evaluates `form` at δ/J. An error that was sampled is first raised to

        kl_inverse(error, ln(2·num_posteriors/draws_delta)/draws)

    It holds with probability 1 − `delta` − `draws_delta`, if the loss lies in [0, 1] and no prior
    saw the certified samples. `metalearn.certify` supplies such inputs.

    Args:
        error: The Gibbs error on the certified samples: exact, or the mean of `draws` draws.
        num_samples: The number of certified samples: those that the priors never saw.
        delta: The chance that the samples mislead.
        num_priors: J, the number of priors that were fixed beforehand to choose from.
        form: A single-task bound, such as `seeger`, or `partial(catoni, tradeoff=0.5)`.
        draws: The number of independent draws of the weights, or None if `error` is exact.
        draws_delta: The chance that the draws mislead.
        num_posteriors: The number of posteriors whose errors were sampled to choose from.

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
