"""What a classifier keeps of its examples, so that a guarantee can be chosen when it predicts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from metalearn.classifiers.extent import Extent
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Problem
from metalearn.tasks import PyTree, named_leaves

_ROWS_AT_A_TIME = 1024
LEAST_KNOWN = 0.5
"""No guarantee covers an input with less than this share to go by."""


class Outputs(NamedTuple):
    """What every decision starts from.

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

    def take(self, rows: np.ndarray) -> "Outputs":
        """Some of them, with no names."""
        return Outputs([], *(array[rows] for array in self[1:]))  # type: ignore[index]

    @property
    def answerable(self) -> np.ndarray:
        """The outputs, with NaN for an input that is blank."""
        return np.where(self.is_blank[:, None], np.nan, self.outputs)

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
    seen: np.ndarray | None = None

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
        arrays = {name: saved.get(name) for name in ("seen", "held_out_known")}
        return cls(held_out=held_out, **arrays, **others)


_KINDS: dict[str, Any] = {
    "out_of_fold": Confidences,
    "class_means": ClassMeans,
    "other_tasks": OtherTasks,
    "extent": Extent,
}


def top_log_odds(logits: np.ndarray) -> np.ndarray:
    """ln(p/(1 − p)) for each input's top class. It orders them as p does, and never rounds to 1."""
    ordered = np.sort(logits, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)
