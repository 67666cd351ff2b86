"""A certificate for the error among the inputs that a classifier is confident enough to answer."""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds.numerics import Numbers, check_per_example, floats, group_shares

_GUESSES = (1 / 8, 3 / 8, 5 / 8)
"""The true errors that the test bets on, as shares of α."""
_CANDIDATES = 50


def selective_evidence(*, right: Numbers, wrong: Numbers, alpha: Numbers) -> Array:
    """The evidence that the error among the answers is below α. It is an e-value.

        E = the mean over q ∈ {α/8, 3α/8, 5α/8} of (q/α)^wrong · ((1 − q)/(1 − α))^right

    If that error is α or more, E reaches 1/δ with a chance of at most δ. The examples must be
    independent. They may be equally many of each class, for which a binomial test is not proved.

    Args:
        right: How many held-out examples were answered rightly.
        wrong: How many were answered wrongly.
        alpha: α, the error that is to be certified.

    Examples:
        >>> round(float(selective_evidence(right=90, wrong=2, alpha=0.1)), 2)
        46.9
    """
    right, wrong, alpha = (x[..., None] for x in floats(right, wrong, alpha))
    if_right, if_wrong = _factors(alpha)
    return jnp.exp(right * jnp.log(if_right) + wrong * jnp.log(if_wrong)).mean(-1)


def confidence_threshold(
    *,
    confidences: Numbers,
    is_wrong: Numbers,
    candidates: Numbers,
    alpha: float,
    delta: float,
    groups: Numbers | None = None,
) -> Array:
    """The least confidence at which to answer, for an error below α among the answers.

    It tests each candidate in turn with `selective_evidence`, and stops at the first failure. The
    result holds with probability 1 − δ. It is infinite if the first candidate fails.

    Args:
        confidences: `[examples]`, for each held-out example. Any measure will do.
        is_wrong: Whether each one's answer would be wrong.
        candidates: Thresholds from strict to lax, chosen without these examples, as by
            `confidence_candidates`.
        groups: Each example's group, as a whole number, if some belong together. A group's factor
            in the evidence is the mean of its rows'.
    """
    logs = log_factors(confidences, is_wrong, candidates, alpha, groups)
    passes = jnp.cumprod(jnp.exp(logs).mean(-1) * delta >= 1)
    return jnp.append(jnp.inf, floats(candidates)[0])[passes.sum()]


def confidence_candidates(
    *, confidences: Numbers, is_wrong: Numbers, count: Numbers, alpha: float
) -> Array:
    """Thresholds for `confidence_threshold`, from the one that should pass most easily.

    They are quantiles of cross-validated confidences, and the last answers everything. The first is
    repeated in place of any stricter one, so that there are always equally many.

    Args:
        confidences: `[examples]`, for fitted examples, each from a fit that left it out.
        is_wrong: Whether each one's answer was wrong.
        count: The number of held-out examples that the test will have.
    """
    (confidences,) = floats(confidences)
    levels = jnp.arange(_CANDIDATES - 1, 0, -1) / _CANDIDATES
    quantiles = jnp.append(jnp.quantile(confidences, levels), -jnp.inf)
    logs = log_factors(confidences, is_wrong, quantiles, alpha) * floats(count)[0]
    easiest = jax.nn.logsumexp(logs / len(confidences), -1).argmax()
    return jnp.minimum(quantiles, quantiles[easiest])


def log_factors(
    confidences: Numbers,
    is_wrong: Numbers,
    candidates: Numbers,
    alpha: float,
    groups: Numbers | None = None,
) -> Array:
    """`[candidates, 3]`, the logarithms of the products whose mean is the evidence."""
    (confidences, candidates), is_wrong = floats(confidences, candidates), jnp.asarray(is_wrong)
    check_per_example(confidences=confidences, is_wrong=is_wrong)
    if_right, if_wrong = _factors(*floats(alpha))
    factors = jnp.where(is_wrong[:, None], if_wrong, if_right)
    (is_answered,) = floats(confidences[:, None] >= candidates)
    if groups is None:
        return jnp.matmul(is_answered.T, jnp.log(factors), precision="highest")
    check_per_example(confidences=confidences, groups=(groups := jnp.asarray(groups)))
    own, shares = group_shares(groups)
    gains = is_answered[..., None] * (shares[:, None] * (factors - 1))[:, None]
    return jnp.log1p(jax.ops.segment_sum(gains, own, len(own))).sum(0)


def _factors(alpha: Array) -> tuple[Array, Array]:
    """What a right answer and a wrong one multiply the evidence by, for each guess."""
    guesses = jnp.array(_GUESSES)
    return (1 - alpha * guesses) / (1 - alpha), guesses
