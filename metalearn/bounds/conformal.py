"""Thresholds on a score that a new example passes with a chosen probability.

A score is larger for an example that conforms less. It must be fixed without the examples here.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.bounds.divergences import binary_kl
from metalearn.bounds.numerics import Numbers, check_per_example, exactly, floats, group_shares


def set_scores(logits: Numbers) -> Array:
    """Each class's score for a set of labels: −ln of its softmax probability.

    A set holds the classes whose scores are at most a threshold. They are in the same order as one
    less the probability, which would round to ties.

    Args:
        logits: `[..., classes]`, from any learner.
    """
    return -jax.nn.log_softmax(floats(logits)[0])


def conformal_rank(
    *, count: int, alpha: float, delta: float | None = None, identical: bool = False
) -> int:
    """Which of m held-out scores is the threshold, from 1 for the smallest. It is m + 1 if none is.

    The examples are independent, with equally many of each class, and the new one is of a random
    class. Its score passes the threshold with probability at least 1 − α:

    - *on average* over the held-out examples, at the rank ⌈(1 − α)m⌉ + 1;
    - *as a certificate*, at the rank m − k, where k is the most misses whose hold-out bound is at
      most α.

    Args:
        count: m, the number of held-out examples.
        alpha: α, the chance that a new example's score is above the threshold.
        delta: δ, the chance that the certificate is wrong. With None, it holds on average.
        identical: Whether the examples are identically distributed, and not so many of each class.
            The rank on average is then the usual ⌈(1 − α)(m + 1)⌉.

    Examples:
        >>> conformal_rank(count=154, alpha=0.1), conformal_rank(count=154, alpha=0.1, delta=0.05)
        (140, 145)
    """
    from scipy.special import bdtr

    share = exactly(alpha, "alpha")
    if delta is None:
        if identical:
            return math.ceil((1 - share) * (count + 1))
        return math.ceil((1 - share) * count) + 1
    misses = np.arange(math.floor(share * count))  # The bound is at least (k + 1)/m.
    return count + 1 - int((bdtr(misses, count, alpha) <= float(exactly(delta, "delta"))).sum())


def conformal_threshold(
    *, scores: Numbers, alpha: float, delta: float | None = None, identical: bool = False
) -> Array:
    """The held-out score at the `conformal_rank`, or infinity if there are too few.

    Args:
        scores: `[examples]`, such as the `set_scores` of their true classes.
        alpha: α, the chance that a new example's score is above the threshold. It is a plain
            number, as δ is.
        delta: δ, the chance that the certificate is wrong. With None, it holds on average.
        identical: Whether the examples are identically distributed, and not so many of each class.

    Examples:
        >>> float(conformal_threshold(scores=range(1, 21), alpha=0.1))
        19.0
    """
    (scores,) = floats(scores)
    check_per_example(scores=scores)
    rank = conformal_rank(count=len(scores), alpha=alpha, delta=delta, identical=identical)
    return jnp.append(jnp.sort(scores), jnp.inf)[rank - 1]


def grouped_threshold(
    *, scores: Numbers, groups: Numbers, alpha: float, delta: float | None = None
) -> Array:
    """The threshold for a row of a new group, from G others. It is infinite if they are too few.

    A group is a patient's rows, or a calibration task's queries. Each counts equally. On average,
    the threshold is the 1 − α quantile of the groups' scores, with infinity as one more group. As a
    certificate, it is the least one at which kl_inverse(their mean share above, ln(1/δ)/G) ≤ α.

    Args:
        scores: `[examples]`, such as the `set_scores` of their true classes.
        groups: Each one's group, as a whole number. A negative one marks padding.
        alpha: α, the chance that a new row's score is above the threshold.
        delta: δ, the chance that the certificate is wrong. With None, it holds on average.

    Examples:
        >>> float(grouped_threshold(scores=[1, 2, 3, 4, 5], groups=[0, 1, 2, 2, 2], alpha=0.4))
        4.0
    """
    (scores,), numbers = floats(scores), jnp.asarray(groups)
    check_per_example(scores=scores, groups=numbers)
    shares, order = group_shares(numbers)[1], jnp.argsort(-scores)
    count, shares = jnp.round(shares.sum()), shares[order]
    above = jnp.maximum(jnp.cumsum(shares) - shares, 0)
    if delta is None:
        rounding = 1 + 16 * jnp.finfo(scores.dtype).eps
        passes = above + 1 <= alpha * (count + 1) * rounding
    else:
        budget = count * binary_kl(error=jnp.minimum(above / count, alpha), risk=alpha)
        passes = budget >= -jnp.log(delta)
    return jnp.where(passes & (shares > 0), scores[order], jnp.inf).min()


def count_needed(*, alpha: float, delta: float | None, identical: bool) -> int:
    """The fewest examples that give a finite threshold. Groups count as identical examples."""
    on_average = math.ceil(1 / exactly(alpha, "alpha")) - identical
    if delta is None:
        return on_average
    return max(on_average + identical, math.ceil(math.log(delta) / math.log1p(-alpha)))
