"""Which classes are taken for which, in numbers and in words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from metalearn.text import printable

ALL_LISTED = 12
"""Up to so many classes are all listed. Of more, only the worst are."""
_WORST, _PAIRS, _WIDEST = 8, 5, 40


class Confusion(NamedTuple):
    """The classes' names, and each true class, predicted class and count that occurred."""

    names: Sequence[str]
    cells: tuple[tuple[int, int, int], ...]

    @classmethod
    def of(cls, names: Iterable[str], targets: np.ndarray, predicted: np.ndarray) -> Self:
        """From each example's true and predicted class."""
        pairs = Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
        return cls(list(names), tuple((*pair, count) for pair, count in sorted(pairs.items())))

    def totals(self) -> np.ndarray:
        """`[3, classes]`: how many of each were right, were truly of it, and were taken for it."""
        true, predicted, counts = np.array(self.cells).T
        sums = [(true, counts * (true == predicted)), (true, counts), (predicted, counts)]
        return np.array([np.bincount(*x, minlength=len(self.names)) for x in sums], int)

    def pairs(self) -> list[tuple[int, int, int]]:
        """The cells of mistakes, from the commonest down."""
        return sorted((x for x in self.cells if x[0] != x[1]), key=lambda cell: -cell[2])

    def listed(self, merits: np.ndarray, rows: Sequence[str], *, every: bool = False) -> list[str]:
        """A line for each class. Of many, those with the least merit come first, and alone."""
        shown, heading = np.arange(len(self.names)), []
        if len(shown) > ALL_LISTED:
            shown = np.argsort(merits, stable=True)
            if not every:
                shown = shown[:_WORST][merits[shown[:_WORST]] < 1]
                heading = [f"The worst of {len(self.names)} classes:"] if len(shown) else []
        names = [printable(self.names[x]) for x in shown.tolist()]
        width = min(max(map(len, names), default=0), _WIDEST)
        return heading + [
            f"  {x:<{width}}  {rows[y]}" for x, y in zip(names, shown.tolist(), strict=True)
        ]

    def most_confused(self) -> list[str]:
        """Lines on the commonest mistakes, if there were any."""
        names, sizes = list(map(printable, self.names)), self.totals()[1]
        lines = [
            f"  {names[true]} taken for {names[predicted]}: {count} of {sizes[true]}"
            for true, predicted, count in self.pairs()[:_PAIRS]
        ]
        return ["", "Most confused:", *lines] if lines else []
