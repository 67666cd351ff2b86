"""The threshold that some unseen examples give a score, whichever way they were sampled."""

from typing import Any, NamedTuple

import jax
import numpy as np

from metalearn import bounds
from metalearn.bounds.conformal import count_needed
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.problems import Problem

ROUNDING = 1e-5
"""A new score that ties with a threshold must not fall on its other side by rounding."""


class UnseenScores(NamedTuple):
    """The scores of examples that a fit never saw. A larger one conforms less.

    Attributes:
        values: `[examples]`.
        groups: Each one's group or calibration task, if it has one. A negative one marks padding.
        identical: Whether examples with no groups are identically distributed.
    """

    values: np.ndarray
    groups: np.ndarray | None = None
    identical: bool = False

    @property
    def size(self) -> int:
        """How many independent examples or groups they are."""
        return len(self.values if self.groups is None else np.unique(self.groups[self.groups >= 0]))

    def needed(self, alpha: float, delta: float | None = None) -> int:
        """The least `size` that gives a finite threshold."""
        identical = self.identical or self.groups is not None
        return count_needed(alpha=alpha, delta=delta, identical=identical)

    def threshold(self, alpha: float, delta: float | None = None) -> float:
        """A new example's score is above this with a chance of at most `alpha`."""
        options: Any = {"alpha": alpha, "delta": delta}
        if self.groups is None:
            rank = bounds.conformal_rank(count=self.size, identical=self.identical, **options)
            return with_slack(float(np.append(np.sort(self.values), np.inf)[rank - 1]))
        with reporting_precision():
            found = _grouped_threshold(scores=self.values, groups=self.groups, **options)
        return with_slack(float(found))


def with_slack(threshold: Any) -> Any:
    """A threshold on scores that aren't negative, raised by their rounding error."""
    return threshold * (1 + ROUNDING) + ROUNDING


def nonconformity(problem: Problem, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`Problem.nonconformity`, in float64."""
    with reporting_precision():
        return np.asarray(_nonconformity(problem, outputs.astype(np.float64), targets))


_grouped_threshold = jax.jit(bounds.grouped_threshold, static_argnames=("alpha", "delta"))
_nonconformity = jax.jit(lambda problem, *x: problem.nonconformity(*x), static_argnums=0)
