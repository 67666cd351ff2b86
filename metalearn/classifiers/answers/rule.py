"""What every rule does: it decides, says what it promises, and tells how it did."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metalearn.claims import Claim
from metalearn.classifiers.evidence import (
    Evidence,
    Outputs,
)
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.errors import InputError
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problem_base import size_to_hold_out
from metalearn.text import counted


class Outcome(NamedTuple):
    """How a rule did on some labelled inputs.

    Attributes:
        name: What its guarantee bounds, in words.
        promised: The most that the mean of the `losses` should be, or None.
        losses: Each input's loss.
        is_counted: Which inputs that mean is over.
        benefit: The name of what is had in return, and each input's amount of it.
        averaged_over: If it is promised only on average: the examples that set the threshold.
        unit: That of a `Claim`.
        worst_of: Of how many classes it is the worst, if it is about one.
    """

    name: str
    promised: float | None
    losses: np.ndarray
    is_counted: np.ndarray | bool = True
    benefit: tuple[str, np.ndarray] | None = None
    averaged_over: int = 0
    unit: str = "level"
    worst_of: int = 0


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """Adds columns to the predictions, at the `level` and any `delta` that were asked for."""

    flag: ClassVar[str]
    """The option that gives the `level`."""
    column: ClassVar[str] = "set"
    says: ClassVar[str]
    caveat: ClassVar[str] = ""

    record: ClassifierRecord
    evidence: Evidence
    level: Any
    delta: float | None = None

    @abstractmethod
    def decide(self, found: Outputs) -> np.ndarray:
        """The answers for some inputs."""

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        """The same, as the columns of a CSV file."""
        answers = self.decide(found)
        if answers.ndim == 1:
            return {self.column: np.where(answers, "true", "false").tolist()}
        return {self.column: _set_cells(self.record.classes, found.outputs, answers)}

    @abstractmethod
    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        """How it did on inputs with these targets."""

    def shortage(self) -> str:
        """If the examples are too few for useful answers: what it does, and how many it takes.

        It raises if they give no answers at all.
        """
        return ""

    def statement(self) -> str:
        """The promise, or else the `shortage`."""
        return self.shortage() or str(self.claim())

    def claim(self) -> Claim:
        """What is promised, and of whom."""
        default = self.record.guarantee
        about: dict[str, Any] = {
            "kind": "average" if self.delta is None else "certificate",
            "population": self.record.population,
            "caveat": self.caveat,
        }
        if default.kind == "forecast":
            about = {"kind": "forecast", "population": default.population, "averaged_over": "tasks"}
            about["caveat"] = f"{default.assumes} It is no promise for this task. {self.caveat}"
        return Claim(says=self.says, value=self.level, unit="level", delta=self.delta, **about)

    def _held_out(self, needed: int) -> HeldOutScores:
        """The held-out scores. The message for having none says that so many are `needed`."""
        if (scores := self.evidence.held_out) is not None:
            return scores
        guarantee, (size, wanted) = self.record.guarantee, self._sizes(needed)
        reason = "An earlier release saved it without their scores. Adapt again."
        if guarantee.kind == "none":
            reason = guarantee.caveat.replace("None was asked for", "It was made with --no-certify")
        elif guarantee.kind == "forecast":
            reason = "It was made with --forecast, which serves only --coverage with no --delta."
            reason += "" if self.evidence.other_tasks else " Even for that, adapt again."
        elif max(self.record.classes.values()) == 1:
            reason = "It has one example of each class."
        if wanted > size:
            reason += f" It would also take {self._support_for(needed)}."
        raise InputError(
            f"{self.flag} {self.level:g} needs held-out examples, and this classifier has none. "
            f"{reason}"
        )

    def _support_for(self, held_out: int) -> str:
        """In words, the support that has so many examples or groups held out."""
        unit = "group" if self.record.groups else "example"
        if self.record.is_given:
            return f"{counted(held_out, f'held-out {unit}')}, drawn at random"
        if self.record.groups:
            return f"{counted(2 * held_out, unit)}, drawn at random"
        each = " of each class" if self.record.problem.is_balanced else ""
        return f"{counted(self._sizes(held_out)[1], unit)}{each}, drawn at random"

    def _sizes(self, held_out: int) -> tuple[int, int]:
        """The size of its smallest class, or of its whole support, and the size that it takes."""
        problem, sizes = self.record.problem, self.record.classes.values()
        size, ways = (min(sizes), problem.ways) if problem.is_balanced else (sum(sizes), 1)
        return size, size_to_hold_out(held_out, ways, size)


class TopK(Rule):
    """The most probable classes, as `[inputs, classes]` booleans. It promises nothing."""

    flag = "--top-k"

    def decide(self, found: Outputs) -> np.ndarray:
        return np.argsort(-found.outputs, stable=True).argsort() < self.level

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        misses = ~self.decide(found)[np.arange(len(targets)), targets] | (targets < 0)
        return Outcome(f"Not in the top {self.level}", None, misses)

    def statement(self) -> str:
        return f"Each set is the top {self.level}, and has no guarantee. --coverage gives one."


def _set_cells(classes: Mapping[str, int], outputs: np.ndarray, sets: np.ndarray) -> list[str]:
    """The likeliest name first, with bars between. A name with a bar in it is quoted, as in CSV."""
    names, cells = np.array(list(classes), object), []
    for order, is_in in zip(np.argsort(-outputs, stable=True), sets, strict=True):
        writer = csv.writer(cell := io.StringIO(), delimiter="|", lineterminator="")
        writer.writerow(names[order[is_in[order]]])
        cells.append(cell.getvalue())
    return cells
