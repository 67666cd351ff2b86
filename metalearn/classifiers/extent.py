"""Where a classifier's examples lay, so that inputs of plainly another kind are noticed."""

import math
from typing import NamedTuple, Self

import numpy as np

_MOST_ROWS = 2000
_MOST_OUTSIDE = 0.1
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
        rows = _sample(examples)
        centre, lengths = rows.mean(0), np.linalg.norm(rows, axis=1)
        radius = np.linalg.norm(rows - centre, axis=1).max()
        slack = 1 + 3 / math.sqrt(len(rows))
        return cls(
            centre, np.array([lengths.min(), lengths.max()]), *map(np.array, (radius, slack))
        )

    def objection(self, inputs: np.ndarray) -> str:
        """In words, how some encoded inputs are unlike the examples. It is empty if they aren't."""
        rows, (least, most) = _sample(inputs), self.lengths
        lengths, distances = (np.linalg.norm(x, axis=1) for x in (rows, rows - self.centre))
        # The lengths' range is widened by its own ratio, so it is tight only if theirs is.
        is_odd = (lengths * most * self.slack < least**2) | (lengths * least > most**2 * self.slack)
        if is_odd.mean() > _MOST_OUTSIDE and rows.shape[1] >= _FEWEST_FEATURES:
            return (
                f"{is_odd.mean():.0%} of them are about {np.median(lengths[is_odd]):.3g} long, and "
                f"the examples were {least:.3g} to {most:.3g}"
            )
        if (is_far := distances > 2 * self.slack * self.radius).mean() > _MOST_OUTSIDE:
            return (
                f"{is_far.mean():.0%} of them lie about {np.median(distances[is_far]):.3g} from "
                f"the examples' mean, and no example lay beyond {self.radius:.3g}"
            )
        return ""


def _sample(inputs: np.ndarray) -> np.ndarray:
    some = inputs[:: 1 + len(inputs) // _MOST_ROWS]
    return some.reshape(len(some), -1).astype(np.float64)
