"""What a task is scored by, and the bounds on its mean that a bounded loss allows."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from metalearn import bounds
from metalearn.evaluation.certificate import NoCertificateError, is_vacuous, reporting_precision
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.models.decisions import zero_one_loss


@dataclass(frozen=True)
class Error:
    """The 0-1 error among so many classes."""

    ways: int
    name = "error"
    limit = 1.0

    def __call__(self, logits: Array, targets: Array) -> Array:
        return zero_one_loss(logits, targets)

    def bounded(self) -> "Error":
        """It is that already."""
        return self

    def upper_bound(self, total: float, count: int, delta: float) -> float:
        """On the mean of which `count` independent examples had this `total`."""
        return binomial_upper_bound(round(total), count, delta)

    def is_vacuous(self, bound: float) -> bool:
        """Whether guessing would do as well."""
        return is_vacuous(bound, self.ways)


@dataclass(frozen=True)
class SquaredError:
    """Of standardised outputs, in the units of a target whose standard deviation is `scale`.

    `cap` is the user's, for the bounds that need one. It applies once the loss is `bounded`.
    """

    scale: float
    cap: float | None = None
    limit: float = math.inf

    @property
    def name(self) -> str:
        """In words."""
        capped = f", capped at {self.limit:g} for each example," if self.limit < math.inf else ""
        return f"squared error{capped}"

    def __call__(self, outputs: Array, targets: Array) -> Array:
        return jnp.minimum(self.scale**2 * jnp.square(outputs - targets).sum(-1), self.limit)

    def bounded(self) -> "SquaredError":
        """The same loss, cut off at its cap."""
        if self.cap is None:
            raise NoCertificateError(
                "A bound needs a bounded loss, and squared error has no limit. Give --loss-cap, "
                "the most that one example's squared error may count for."
            )
        return SquaredError(self.scale, self.cap, limit=self.cap)

    def upper_bound(self, total: float, count: int, delta: float) -> float:
        """On the mean of which `count` independent examples had this `total`: Chernoff's bound."""
        with reporting_precision():
            share = min(total / count / self.limit, 1.0)
            bound = bounds.heldout_tasks(error=share, num_tasks=count, delta=delta)
        return self.limit * float(bound.total)

    def is_vacuous(self, bound: float) -> bool:
        """Whether the cap says as much, or predicting the training tasks' mean does as well."""
        return bound >= min(self.limit, self.scale**2)


ScoredLoss = Error | SquaredError
