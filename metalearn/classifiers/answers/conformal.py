"""Sets, intervals and familiar inputs: each is a threshold on the scores of unseen examples."""

import itertools
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from metalearn.classifiers.answers.rule import Outcome, Rule
from metalearn.classifiers.evidence import (
    ClassMeans,
    Outputs,
)
from metalearn.errors import InputError
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Regression
from metalearn.evaluation.thresholds import UnseenScores, nonconformity
from metalearn.text import counted, listed


class _Conformal(Rule):
    """A threshold that a new input's score, by default its nonconformity, seldom passes."""

    flag = "--coverage"
    fallback: ClassVar[str]
    """What the answers are if the threshold is infinite."""

    @property
    def alpha(self) -> float:
        """The chance that it does."""
        return round(1 - self.level, 12)

    def scores(self) -> UnseenScores:
        """The scores that the threshold comes from."""
        if self.evidence.other_tasks and self.delta is None:
            return UnseenScores(*self.evidence.other_tasks)
        return self._unseen(lambda x: nonconformity(x.problem, x.outputs, x.targets))

    @cached_property
    def threshold(self) -> float:
        """The greatest score that is let through."""
        return self.scores().threshold(self.alpha, self.delta)

    def shortage(self) -> str:
        if np.isfinite(self.threshold):
            return ""
        scores = self.scores()
        needed = scores.needed(self.alpha, self.delta)
        if self.evidence.held_out is None:
            lack = f"The run has {counted(scores.size, 'calibration task')}, and it takes {needed}."
        else:
            unit = "example" if scores.groups is None else "group"
            lack = (
                f"It has {counted(scores.size, f'held-out {unit}')}, and needs {needed:,}. That "
                f"takes {self._support_for(needed)}."
            )
        asked = f"{self.flag} {self.level:g}" + (f" --delta {self.delta:g}" if self.delta else "")
        return f"There is too little to go on for {asked}, so {self.fallback}. {lack}"

    def _outcome(self, name: str, misses: np.ndarray, benefit: Any = None) -> Outcome:
        size = self.scores().size if self.delta is None else 0
        return Outcome(name, self.alpha, misses, benefit=benefit, averaged_over=size)

    def _unseen(self, values_of: Callable[[HeldOutScores], np.ndarray]) -> UnseenScores:
        """The scores that a function gives the held-out examples."""
        identical = not self.record.problem.is_balanced
        needed = UnseenScores(np.zeros(0), None, identical).needed(self.alpha, self.delta)
        held_out = self._held_out(needed)
        return UnseenScores(values_of(held_out), held_out.groups, identical)


class Sets(_Conformal):
    """`[inputs, classes]` booleans."""

    says = "at least {} of the sets hold the true class"
    caveat = "A set is empty if no class is likely."
    fallback = "every set holds all the classes"

    def decide(self, found: Outputs) -> np.ndarray:
        from scipy.special import log_softmax

        logits = found.outputs
        if self.evidence.other_tasks:  # The fits to those had no temperature.
            logits = logits * self.record.temperature
        return -log_softmax(logits, axis=1) <= self.threshold

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        sets = self.decide(found)
        misses, sizes = (
            ~sets[np.arange(len(sets)), targets] | (targets < 0),
            ("labels in a set", sets.sum(1)),
        )
        return self._outcome("Sets that miss the true class", misses, sizes)


class SetsForEachClass(Sets):
    """Each class has a threshold of its own, from its own held-out examples."""

    says = "for every class, at least {} of its inputs' sets hold it"

    @cached_property
    def threshold(self) -> Any:
        found = self._held_out(self.record.problem.ways * self._needed)
        values, thresholds = nonconformity(found.problem, found.outputs, found.targets), []
        for is_own in found.targets == np.arange(found.problem.ways)[:, None]:
            scores = UnseenScores(values[is_own], identical=True)
            if found.groups is not None:
                scores = UnseenScores(values, np.where(is_own, found.groups, -1))
            thresholds.append(scores.threshold(self.alpha, self._own_delta))
        return np.array(thresholds)

    def shortage(self) -> str:
        if not (names := [*itertools.compress(self.record.classes, np.isinf(self.threshold))]):
            return ""
        unit = "held-out group" if self.record.groups else "held-out example"
        return f"Every set holds {listed(names, 5)}: a class needs {counted(self._needed, unit)}."

    def statement(self) -> str:
        return f"{self.claim()} {self.shortage()}".strip()

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        outcome, is_known = super().outcome(found, targets), targets >= 0
        excess = np.bincount(targets[is_known], outcome.losses[is_known] - self.alpha)
        sizes = np.bincount(targets[is_known])
        worst = np.where(sizes, excess / np.sqrt(sizes.clip(min=1)), -np.inf).argmax()
        own = int(np.sum(self._held_out(0).targets == worst))
        return outcome._replace(
            name=f"Sets that miss {[*self.record.classes][worst]!r}, which fares worst",
            is_counted=targets == worst,
            averaged_over=own if self.delta is None else 0,
            worst_of=int(np.count_nonzero(sizes)),
        )

    @property
    def _own_delta(self) -> float | None:
        """The certificate is for all the classes at once."""
        return self.delta and self.delta / self.record.problem.ways

    @property
    def _needed(self) -> int:
        return UnseenScores(np.zeros(0), identical=True).needed(self.alpha, self._own_delta)


class Intervals(_Conformal):
    """`[inputs, 2]`, the lower and the upper ends in the units of the target."""

    says = "at least {} of the intervals hold the true value"
    fallback = "every interval is infinite"

    def decide(self, found: Outputs) -> np.ndarray:
        problem, reach = self.record.problem, np.outer(self._reach(found), (-1, 1))
        assert isinstance(problem, Regression)
        return problem.centre + problem.scale * (found.outputs[:, :1] + reach)

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        lower, upper = self.decide(found).T
        return {"lower": _end_cells(lower, ROUND_FLOOR), "upper": _end_cells(upper, ROUND_CEILING)}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        misses = np.abs(found.outputs[:, 0] - targets[:, 0]) > self._reach(found)
        widths = "width", np.diff(self.decide(found))[:, 0]
        return self._outcome("Intervals that miss the true value", misses, widths)

    def _reach(self, found: Outputs) -> np.ndarray:
        return self.threshold * Regression.spreads(found.outputs)


class Familiar(_Conformal):
    """`[inputs]` booleans: whether each is near enough to the mean of some class."""

    flag, column = "--turn-away", "familiar"
    says = "at most {} of the inputs that belong are turned away"
    caveat = "Nothing is promised of the others."
    fallback = "every input counts as familiar"

    @property
    def alpha(self) -> float:
        return self.level

    def scores(self) -> UnseenScores:
        return self._unseen(lambda held_out: self._means.held_out_distances)

    def decide(self, found: Outputs) -> np.ndarray:
        return self.threshold >= self._means.distances(found.features)

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        outcome = self._outcome("Turned away, though they belong", ~self.decide(found))
        return outcome._replace(is_counted=targets.ndim > 1 or targets >= 0)

    @property
    def _means(self) -> ClassMeans:
        if self.evidence.class_means is None:
            raise InputError("This classifier was saved without its classes' means. Adapt again.")
        return self.evidence.class_means


def _end_cells(ends: np.ndarray, rounding: str) -> list[str]:
    """To seven figures, but outward."""
    rounded = Context(prec=7, rounding=rounding).create_decimal_from_float
    return [f"{rounded(end):f}" if np.isfinite(end) else str(end) for end in ends.tolist()]
