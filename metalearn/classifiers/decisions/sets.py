"""Answers with a set of labels, or an interval, that holds the truth with a chosen probability."""

import csv
import io
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from metalearn.classifiers.decisions.chosen import (
    ChosenDecision,
    ConformalDecision,
    Outcome,
    percent,
)
from metalearn.classifiers.decisions.value import Value
from metalearn.classifiers.evidence import Outputs
from metalearn.evaluation.problems import Regression
from metalearn.evaluation.thresholds import UnseenScores, nonconformity


class _Covering(ConformalDecision):
    """Gives the answers whose nonconformity is at most the threshold."""

    flag = "--coverage"

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12)

    def scores(self) -> UnseenScores:
        if self.evidence.other_tasks and self.delta is None:
            return UnseenScores(*self.evidence.other_tasks)
        return self._unseen(lambda x: nonconformity(x.problem, x.outputs, x.targets))

    def _as_calibrated(self, outputs: np.ndarray) -> np.ndarray:
        """The fits to other tasks had no temperature."""
        return outputs * (self.record.temperature if self.evidence.other_tasks else 1)


class Sets(_Covering):
    """`[inputs, classes]` booleans."""

    fallback = "every set holds all the classes"

    def decide(self, found: Outputs) -> np.ndarray:
        from scipy.special import log_softmax

        return -log_softmax(self._as_calibrated(found.outputs), axis=1) <= self.threshold

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        return {"set": _set_cells(self.record.classes, found.outputs, self.decide(found))}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        return self._outcome("Sets that miss the true class", *_judged(self.decide(found), targets))

    def claim(self) -> str:
        return f"at least {percent(self.level)} of the sets hold the true class"

    def statement(self) -> str:
        return super().statement() + " A set is empty if no class is likely." * (
            not self.shortage()
        )


class Intervals(_Covering):
    """`[inputs, 2]`, the lower and the upper ends in the units of the target."""

    fallback = "every interval is infinite"

    def decide(self, found: Outputs) -> np.ndarray:
        value = Value(self.record.problem, self.record.classes)
        centres, reach = found.outputs[:, :1], self._reach(found)[:, None]
        ends = (centres - reach, centres + reach)
        return np.column_stack([value.decide(found.names, end).values for end in ends])

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        lower, upper = self.decide(found).T
        return {"lower": _end_cells(lower, ROUND_FLOOR), "upper": _end_cells(upper, ROUND_CEILING)}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        misses = np.abs(found.outputs[:, 0] - targets[:, 0]) > self._reach(found)
        widths = "width", np.diff(self.decide(found))[:, 0]
        return self._outcome("Intervals that miss the true value", misses, widths)

    def claim(self) -> str:
        return f"at least {percent(self.level)} of the intervals hold the true value"

    def _reach(self, found: Outputs) -> np.ndarray:
        return self.threshold * Regression.spreads(found.outputs)


class TopK(ChosenDecision):
    """The most probable classes, as `[inputs, classes]` booleans. It promises nothing."""

    flag = "--top-k"

    def decide(self, found: Outputs) -> np.ndarray:
        return np.argsort(-found.outputs, stable=True).argsort() < self.level

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        return {"set": _set_cells(self.record.classes, found.outputs, self.decide(found))}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        return Outcome(
            f"Not in the top {self.level}", None, _judged(self.decide(found), targets)[0]
        )

    def claim(self) -> str:
        return f"Each set is the top {self.level}, and has no guarantee. --coverage gives one."

    def statement(self) -> str:
        return self.claim()


def _judged(sets: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, tuple[str, np.ndarray]]:
    """Whether each set misses its true class, and how large it is."""
    return ~sets[np.arange(len(sets)), targets], ("labels in a set", sets.sum(1))


def _end_cells(ends: np.ndarray, rounding: str) -> list[str]:
    """To seven figures, but outward."""
    rounded = Context(prec=7, rounding=rounding).create_decimal_from_float
    return [f"{rounded(end):f}" if np.isfinite(end) else str(end) for end in ends.tolist()]


def _set_cells(classes: Mapping[str, int], outputs: np.ndarray, sets: np.ndarray) -> list[str]:
    """The likeliest name first, with bars between. A name with a bar in it is quoted, as in CSV."""
    names, cells = np.array(list(classes), object), []
    for order, is_in in zip(np.argsort(-outputs, stable=True), sets, strict=True):
        writer = csv.writer(cell := io.StringIO(), delimiter="|", lineterminator="")
        writer.writerow(names[order[is_in[order]]])
        cells.append(cell.getvalue())
    return cells
