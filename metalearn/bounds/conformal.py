"""Conformal prediction: thresholds on a score that a new example, group or task is likely to pass.

A score is larger for an example that conforms less. It must be fixed without the examples here.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.bounds.divergences import binary_kl
from metalearn.bounds.numerics import (
    Numbers,
    check_per_example,
    exactly,
    floats,
    group_shares,
    root,
)
from metalearn.tasks import Breakdown


def set_scores(logits: Numbers) -> Array:
    """Each class's score for a set of labels: −ln of its softmax probability.

    A set holds the classes whose scores are at most a threshold. They are in the same order as one
    less the probability, which would round to ties.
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
        alpha: α. It is a plain number and not an array, as δ is.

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

    `alpha` and `delta` are as for `conformal_rank`.

    Args:
        scores: `[examples]`, such as the `set_scores` of their true classes.
        groups: Each one's group, as a whole number. A negative one marks padding.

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
    least = math.ceil(1 / exactly(alpha, "alpha"))
    if delta is None:
        return least - 1 if identical else least
    return max(least, math.ceil(math.log(delta) / math.log1p(-alpha)))


def task_forecast(
    *, errors: Numbers, guesses: Numbers = 0.0, guess: Numbers = 0.0, delta: float
) -> Breakdown:
    """Forecasts a new task's error from the errors of G earlier *calibration* tasks.

    This is split conformal prediction, with a whole task as the data point:

        max(ĥ + t, 0)², where t is the ⌈(1 − δ)(G + 1)⌉-th smallest of the G values √error − ĥ

    If a new task is exchangeable with the calibration tasks, its error is at most this with
    probability 1 − δ, over all of them together. It is infinite if G is below `tasks_needed`.

    Args:
        errors: `[G]`, each calibration task's error. Any loss that isn't negative will do.
        guesses: ĥ for each calibration task: a guess of √error, by a rule that was fixed without
            these tasks.
        guess: ĥ for the new task, or for each of several, by the same rule.
        delta: The chance that the forecast is exceeded. It is a plain number, and not an array.

    Returns:
        The forecast, with terms `predicted` and `margin` that add up to it.

    Examples:
        >>> round(float(task_forecast(errors=[0.01, 0.09, 0.04], delta=0.5).total), 3)
        0.04
    """
    errors, guesses, guess = floats(errors, guesses, guess)
    if errors.ndim != 1 or guesses.shape not in {(), errors.shape}:
        raise ValueError(
            f"errors and guesses need one entry for each task, not the shapes {errors.shape} and "
            f"{guesses.shape}."
        )
    rank = math.ceil((1 - exactly(delta, "delta")) * (len(errors) + 1))
    threshold = jnp.append(jnp.sort(root(errors) - guesses), jnp.inf)[rank - 1]
    total, predicted = (jnp.square(jnp.maximum(x, 0)) for x in (guess + threshold, guess))
    return Breakdown(total, {"predicted": predicted, "margin": total - predicted})


def tasks_needed(delta: float) -> int:
    """The fewest calibration tasks that give a finite `task_forecast`: ⌈1/δ⌉ − 1.

    Examples:
        >>> tasks_needed(0.05)
        19
    """
    return math.ceil(1 / exactly(delta, "delta")) - 1
