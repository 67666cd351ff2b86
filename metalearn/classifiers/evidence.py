"""What a classifier keeps of its examples, so that a guarantee can be chosen when it predicts."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Problem
from metalearn.tasks import PyTree, named_leaves
from metalearn.text import printable

LEAST_KNOWN = 0.5
"""No guarantee covers an input with less than this share to go by."""
ALL_LISTED = 12
"""Up to so many classes are all listed. Of more, only the worst are."""
_WORST, _PAIRS, _WIDEST = 8, 5, 40
_ROWS_AT_A_TIME = 1024
_MOST_ROWS = 2000
_NUMBERS_AT_A_TIME = 2**22
_FEWEST_FEATURES = 8
"""With fewer, an ordinary input may lie near the origin."""


class Outputs(NamedTuple):
    """What every answer starts from.

    Attributes:
        names: Each input's path, or its row number.
        outputs: `[inputs, outputs]`, the calibrated logits or the standardised predictions.
        rows: The inputs, as the encoder gives them.
        is_covered: Whether each is of the kind that guarantees cover.
        is_blank: Whether each has nothing to go by.
    """

    names: list[str]
    outputs: np.ndarray
    rows: np.ndarray
    is_covered: np.ndarray
    is_blank: np.ndarray

    @property
    def features(self) -> np.ndarray:
        """Vectors whose distances mean something. Those between pixels don't."""
        return self.rows if self.rows.ndim == 2 else self.outputs


class Confidences(NamedTuple):
    """The log-odds of some examples' top classes, and whether each of those was wrong."""

    odds: np.ndarray
    is_wrong: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, targets: np.ndarray) -> Self:
        """From their calibrated logits."""
        return cls(top_log_odds(logits), logits.argmax(1) != targets)


class ClassMeans(NamedTuple):
    """The mean features of each class's fitted examples, and the held-out examples' distances."""

    means: np.ndarray
    held_out_distances: np.ndarray

    @classmethod
    def of(cls, fitted: np.ndarray, labels: np.ndarray, held_out: np.ndarray) -> Self:
        """From the features of both."""
        means = np.stack([fitted[labels == x].mean(0) for x in np.unique(labels)])
        return cls(means, cls(means, np.zeros(0)).distances(held_out))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """How far each input is from the nearest mean."""
        # SciPy's `cdist` would take longer to import than a small task takes to fit.
        means = self.means - (centre := self.means.mean(0, np.float64))

        def nearest(block: np.ndarray) -> np.ndarray:
            own = (np.square(means).sum(1) - 2 * block @ means.T).argmin(1)
            return np.linalg.norm(block - means[own], axis=1)

        blocks = np.split(features, range(_ROWS_AT_A_TIME, len(features), _ROWS_AT_A_TIME))
        return np.concatenate([nearest(block - centre) for block in blocks])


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


class OtherTasks(NamedTuple):
    """The nonconformity of a forecast's calibration queries, and the task of each."""

    scores: np.ndarray
    tasks: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Each field is None if the fit didn't give it, or the classifier's format didn't keep it.

    Attributes:
        held_out: The scores of the examples that played no part in the fit, or in choosing it.
        held_out_known: The share of each of those that there was to go by.
        out_of_fold: How confident cross-validation was of the fitted examples.
        class_means: What tells a familiar input from another.
        other_tasks: What a forecast's sets and intervals come from.
        extent: Where the examples lay.
        seen: Each example's fingerprint.
    """

    held_out: HeldOutScores | None = None
    held_out_known: np.ndarray | None = None
    out_of_fold: Confidences | None = None
    class_means: ClassMeans | None = None
    other_tasks: OtherTasks | None = None
    extent: Extent | None = None
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, "<u8"))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All of it, by the paths that a folder keeps it under."""
        return {name: np.asarray(x, order="C") for name, x in named_leaves(vars(self)).items()}

    @classmethod
    def of(cls, saved: PyTree, problem: Problem) -> Self:
        """From those arrays, as nested dicts."""
        scores = saved.get("held_out")
        others = {name: kind(**saved[name]) for name, kind in _KINDS.items() if name in saved}
        held_out = scores and HeldOutScores(problem=problem, **scores)
        arrays = {name: saved[name] for name in saved.keys() & {"seen", "held_out_known"}}
        return cls(held_out=held_out, **arrays, **others)


_KINDS: dict[str, Any] = {
    "out_of_fold": Confidences,
    "class_means": ClassMeans,
    "other_tasks": OtherTasks,
    "extent": Extent,
}


class Confusion(NamedTuple):
    """The classes' names, and each true class, predicted class and count that occurred.

    A row that got no answer has the predicted class −1.
    """

    names: Sequence[str]
    cells: tuple[tuple[int, int, int], ...]

    @classmethod
    def of(cls, names: Iterable[str], targets: np.ndarray, predicted: np.ndarray) -> Self:
        pairs = Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
        return cls(list(names), tuple((*pair, count) for pair, count in sorted(pairs.items())))

    def totals(self) -> np.ndarray:
        """`[3, classes]`: how many of each were right, were truly of it, and were taken for it."""
        true, predicted, counts = np.array(self.cells).T
        taken = predicted[predicted >= 0], counts[predicted >= 0]
        sums = [(true, counts * (true == predicted)), (true, counts), taken]
        return np.array([np.bincount(*x, minlength=len(self.names)) for x in sums], int)

    def pairs(self) -> list[tuple[int, int, int]]:
        """The cells of wrong answers, from the commonest down."""
        wrong = (x for x in self.cells if x[1] not in {x[0], -1})
        return sorted(wrong, key=lambda cell: -cell[2])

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


def top_log_odds(logits: np.ndarray) -> np.ndarray:
    """ln(p/(1 − p)) for each input's top class. It orders them as p does, and never rounds to 1."""
    ordered = np.sort(logits, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1).astype(np.float64)
