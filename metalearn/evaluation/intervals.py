"""Confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Mean(NamedTuple):
    """A mean of independent values, and its standard error, which is None for one value."""

    value: float
    standard_error: float | None

    @classmethod
    def of(cls, values: ArrayLike) -> "Mean":
        """The mean of independent measurements of one quantity."""
        values = np.asarray(values, np.float64)
        error = float(values.std(ddof=1) / np.sqrt(values.size)) if values.size > 1 else None
        return cls(float(values.mean()), error)


class Interval(NamedTuple):
    """A mean, and half the width of its 95% confidence interval, which is None for one value."""

    mean: float
    ci95: float | None


def binomial_upper_bound(errors: int, count: int, delta: float) -> float:
    """Bounds the mean risk of `count` independent trials, of which `errors` failed.

    It is Clopper and Pearson's bound, but at least (errors + 1)/count. Trials of unequal risk, such
    as those of different classes, need that floor.
    """
    from scipy.special import betainccinv

    if errors == count:
        return 1.0
    return max(float(betainccinv(errors + 1, count - errors, delta)), (errors + 1) / count)


def mean_interval(values: ArrayLike) -> Interval:
    """The `mean` of independent values, and `ci95`: half the width of Student's 95% interval."""
    from scipy.special import stdtrit

    mean, error = Mean.of(values)
    if error is None:
        return Interval(mean, None)
    return Interval(mean, float(stdtrit(np.size(values) - 1, 0.975) * error))
