"""Answers "none of these" for an input that is far from every class."""

import numpy as np

from metalearn.classifiers.decisions.chosen import ConformalDecision, Outcome, percent, truths
from metalearn.classifiers.evidence import ClassMeans, Outputs
from metalearn.errors import InputError
from metalearn.evaluation.thresholds import UnseenScores


class Familiar(ConformalDecision):
    """`[inputs]` booleans: whether each is near enough to the mean of some class."""

    flag = "--turn-away"
    fallback = "every input counts as familiar"

    @property
    def alpha(self) -> float:
        return self.level

    def scores(self) -> UnseenScores:
        return self._unseen(lambda held_out: self._means.held_out_distances)

    def decide(self, found: Outputs) -> np.ndarray:
        return self.threshold >= self._means.distances(found.features)

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        return {"familiar": truths(self.decide(found))}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        return self._outcome("Turned away, though they belong", ~self.decide(found))

    def claim(self) -> str:
        return f"at most {percent(self.level)} of the inputs that belong are turned away"

    def statement(self) -> str:
        return super().statement() + " Nothing is promised of the others." * (not self.shortage())

    @property
    def _means(self) -> ClassMeans:
        if self.evidence.class_means is None:
            raise InputError("This classifier was saved without its classes' means. Adapt again.")
        return self.evidence.class_means
