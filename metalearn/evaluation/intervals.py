"""Confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Interval(NamedTuple):
    """A mean, and the half-width of its 95% interval. One value gives no half-width."""

    mean: float
    ci95: float | None


def binomial_upper_bound(errors: int, count: int, delta: float) -> float:
    """The exact (Clopper-Pearson) bound on a risk that gave `errors` errors in `count` trials."""
    from scipy.special import betaincinv

    return 1.0 if errors == count else float(betaincinv(errors + 1, count - errors, 1 - delta))


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for independent values. Pass differences for a paired comparison."""
    from scipy.special import stdtrit

    values = np.asarray(values, np.float64)
    if values.size < 2:
        return Interval(float(values.mean()), None)
    standard_error = values.std(ddof=1) / np.sqrt(values.size)
    return Interval(float(values.mean()), float(stdtrit(values.size - 1, 0.975) * standard_error))
