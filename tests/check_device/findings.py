"""What a check yields, and its limits."""

from typing import NamedTuple

import numpy as np

# Training is in the platform's own precision, and a GPU may add in any order.
TRAINING, RESUMING = 0.1, 0.01
# These are in full precision. One query that changes sides moves a score, and no feature.
SCORES, CODES, FEATURES = 0.01, 1e-3, 1e-4


class Comparison(NamedTuple):
    what: str
    difference: float
    limit: float

    @property
    def passed(self):
        return self.difference <= self.limit  # NaN fails.


class Timing(NamedTuple):
    what: str
    first: float
    later: float


def relative(found, expected):
    return np.abs(np.subtract(found, expected)).max() / np.abs(expected).max()
