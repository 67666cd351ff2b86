"""What the decisions share that are chosen at `predict`, with no refitting."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metalearn.classifiers.evidence import Evidence, Outputs
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.guarantees import Forecasted, HeldOut, NoGuarantee, in_percent
from metalearn.errors import InputError
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import size_to_hold_out
from metalearn.evaluation.thresholds import UnseenScores
from metalearn.text import counted


class Outcome(NamedTuple):
    """How a decision did on some labelled inputs.

    Attributes:
        name: What its guarantee bounds, in words.
        promised: The most that the mean of the `losses` should be, or None.
        losses: Each input's loss.
        is_counted: Which inputs that mean is over.
        benefit: The name of what is had in return, and each input's amount of it.
        averaged_over: If it is promised only on average: the examples that set the threshold.
        shown: Writes such a mean.
    """

    name: str
    promised: float | None
    losses: np.ndarray
    is_counted: np.ndarray | bool = True
    benefit: tuple[str, np.ndarray] | None = None
    averaged_over: int = 0
    shown: Callable[[float], str] = "{:.1%}".format


@dataclass(frozen=True, eq=False)
class ChosenDecision(ABC):
    """A rule that adds columns to the predictions, with its guarantee and its words.

    Attributes:
        record: The classifier's.
        evidence: What its examples showed.
        level: The number that was asked for.
        delta: The chance that its certificate is wrong, if one was asked for.
    """

    flag: ClassVar[str]
    """The option that gives the `level`."""

    record: ClassifierRecord
    evidence: Evidence
    level: Any
    delta: float | None = None

    @abstractmethod
    def decide(self, found: Outputs) -> np.ndarray:
        """The answers for some inputs."""

    @abstractmethod
    def columns(self, found: Outputs) -> dict[str, list[str]]:
        """The same, as the columns of a CSV file."""

    @abstractmethod
    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        """How it did on inputs with these targets."""

    @abstractmethod
    def claim(self) -> str:
        """What is promised, in words."""

    def shortage(self) -> str:
        """If the examples are too few for useful answers: what it does, and how many it takes.

        It raises if they give no answers at all.
        """
        return ""

    def statement(self) -> str:
        """The promise and whom it is about, or else the `shortage`."""
        if shortage := self.shortage():
            return shortage
        guarantee = self.record.guarantee
        if isinstance(guarantee, Forecasted):
            about = (
                f"It holds only if your task is like the run's {guarantee.num_tasks} test tasks, "
                f"and is no promise for this one. {guarantee.assumes} {guarantee.caveat}"
            )
            return f"Forecast: on average over tasks, {self.claim()}. {about}".strip()
        chance = "On average over draws of the examples"
        if self.delta is not None:
            chance = f"With {in_percent(self.delta)} confidence"
        is_grouped = isinstance(guarantee, HeldOut) and guarantee.groups
        unit = "group" if is_grouped else "class" * self.record.problem.is_balanced
        balance = f", with each {unit} counting equally" if unit else ""
        return f"{chance}, {self.claim()}{balance}."

    def _held_out(self, needed: int) -> HeldOutScores:
        """The held-out scores. The message for having none says that so many are `needed`."""
        if (scores := self.evidence.held_out) is not None:
            return scores
        guarantee, (size, wanted) = self.record.guarantee, self._sizes(needed)
        reason = "An earlier release saved it without their scores. Adapt again."
        if isinstance(guarantee, NoGuarantee):
            reason = guarantee.reason.replace("None was asked for", "It was made with --no-certify")
        elif isinstance(guarantee, Forecasted):
            reason = "It was made with --forecast, which serves only --coverage with no --delta."
            reason += "" if self.evidence.other_tasks else " Even for that, adapt again."
        elif max(self.record.classes.values()) == 1:
            reason = "It has one example of each class."
        more = f" It would also take {self._support_for(needed)}." * (wanted > size)
        raise InputError(
            f"{self.flag} {self.level:g} needs held-out examples, and this classifier has none. "
            f"{reason}{more}"
        )

    def _support_for(self, held_out: int) -> str:
        """In words, the support that has so many examples or groups held out."""
        if (scores := self.evidence.held_out) is not None and scores.groups is not None:
            return counted(2 * held_out, "group")
        each = " of each class" * self.record.problem.is_balanced
        return counted(self._sizes(held_out)[1], "example") + each

    def _sizes(self, held_out: int) -> tuple[int, int]:
        """The size of its smallest class, or of its whole support, and the size that it takes."""
        problem, sizes = self.record.problem, self.record.classes.values()
        size, ways = (min(sizes), problem.ways) if problem.is_balanced else (sum(sizes), 1)
        return size, size_to_hold_out(held_out, ways, size)


class ConformalDecision(ChosenDecision):
    """A threshold on a score, which a new input misses with a chosen chance."""

    fallback: ClassVar[str]
    """What the answers are if the threshold is infinite."""

    @property
    @abstractmethod
    def alpha(self) -> float:
        """That chance."""

    @abstractmethod
    def scores(self) -> UnseenScores:
        """The scores that the threshold comes from."""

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


def percent(share: float) -> str:
    """A level that was asked for, with all its digits."""
    return f"{100 * share:.10g}%"


def truths(values: np.ndarray) -> list[str]:
    """Booleans, as the cells of a CSV file."""
    return np.where(values, "true", "false").tolist()
