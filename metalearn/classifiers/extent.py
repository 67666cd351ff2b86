"""Where a classifier's examples lay, so that inputs of plainly another kind are noticed."""

import math
from typing import NamedTuple, Self

import numpy as np

_MOST_ROWS = 2000
_NUMBERS_AT_A_TIME = 2**22
_FEWEST_FEATURES = 8
"""With fewer, an ordinary input may lie near the origin."""


class Extent(NamedTuple):
    """Limits that inputs like the examples stay well within.

    Attributes:
        centre: The examples' mean, as one vector.
        lengths: The least and the greatest length of an example.
        radius: The greatest distance of one from the centre.
        slack: The factor by which a new input may pass those. It is larger for fewer examples.
    """

    centre: np.ndarray
    lengths: np.ndarray
    radius: np.ndarray
    slack: np.ndarray

    @classmethod
    def of(cls, examples: np.ndarray) -> Self:
        """The extent of some encoded examples."""
        rows = _flat(examples[:: 1 + len(examples) // _MOST_ROWS])
        centre, lengths = rows.mean(0), np.linalg.norm(rows, axis=1)
        radius = np.linalg.norm(rows - centre, axis=1).max()
        slack = 1 + 3 / math.sqrt(len(rows))
        return cls(
            centre, np.array([lengths.min(), lengths.max()]), *map(np.array, (radius, slack))
        )

    def excludes(self, inputs: np.ndarray) -> np.ndarray:
        """Whether each of some encoded inputs is plainly unlike the examples."""
        blocks = np.array_split(inputs, min(len(inputs), 1 + inputs.size // _NUMBERS_AT_A_TIME))
        return np.concatenate([self._excludes(_flat(block)) for block in blocks])

    def _excludes(self, rows: np.ndarray) -> np.ndarray:
        least, most = self.lengths
        lengths, distances = (np.linalg.norm(x, axis=1) for x in (rows, rows - self.centre))
        # The lengths' range is widened by its own ratio, so it is tight only if theirs is.
        is_odd = (lengths * most * self.slack < least**2) | (lengths * least > most**2 * self.slack)
        is_far = distances > 2 * self.slack * self.radius
        return is_far | (is_odd & (rows.shape[1] >= _FEWEST_FEATURES))


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1).astype(np.float64)
