"""What can be promised of a classifier's predictions: a certificate, a forecast, or nothing."""

import math
from decimal import Decimal
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from metalearn.encoders import InputEncoder
from metalearn.evaluation import Certificate
from metalearn.evaluation.certificate import confidence, round_up, terms_in_words

if TYPE_CHECKING:
    from metalearn.classifiers.decisions import Decision


class Guarantee(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """A promise about one way of predicting.

    Attributes:
        exact_head: Whether it was computed for a linear head in float64. That tells logits apart
            which tie in float32, so `predict` must apply the head in float64 too.
    """

    exact_head: bool = False

    def statement(self, decision: "Decision") -> str:
        """The promise, in plain words."""
        raise NotImplementedError

    def reminder(self, decision: "Decision") -> str:
        """The promise, with a line on its main assumption."""
        return self.statement(decision)

    def summary(self, decision: "Decision", encoder: InputEncoder) -> list[str]:
        """What a user needs to know, in a few lines."""
        return [self.statement(decision)]

    def details(self) -> list[str]:
        """The terms of any certificate, and exactly what it covers."""
        return []


class NoGuarantee(Guarantee, frozen=True, kw_only=True, tag="none"):
    """Says why there is no certificate."""

    reason: str

    def statement(self, decision: "Decision") -> str:
        return f"No certificate. {self.reason}"


class Certified(Guarantee, frozen=True, kw_only=True):
    """A certificate, and what must be said beside it."""

    title: ClassVar[str]

    certificate: Certificate
    caveat: str

    def statement(self, decision: "Decision") -> str:
        vacuous = ", which is vacuous: guessing would do as well" * self.certificate.vacuous
        return f"{self._claim(decision)}{vacuous}. {self.caveat}".strip()

    def reminder(self, decision: "Decision") -> str:
        unit = self._equal_unit(decision)
        inputs = f"Each {unit} counts equally in that, and inputs" if unit else "Inputs"
        return f"{self.statement(decision)}\n{inputs} must be like the examples it learned from."

    def summary(self, decision: "Decision", encoder: InputEncoder) -> list[str]:
        model = "the backbone" if encoder.is_pretrained else "any model that made their features"
        unit = self._equal_unit(decision)
        balance = f"Each {unit} counts equally in that. " if unit else ""
        draws = "the groups are" if unit == "group" else "those are"
        assumptions = (
            f"{balance}It assumes that new inputs come from the same source as your examples, "
            f"that {draws} independent (no bursts or near copies), and that {model} was not "
            "trained on them."
        )
        return [self.statement(decision), assumptions]

    def details(self) -> list[str]:
        found = self.certificate
        return [
            f"{self.title} certificate {round_up(found.bound)} = {terms_in_words(found.terms)}, at "
            f"δ = {found.delta:g}. Predictor: {found.predictor}. Covers: {found.population}."
        ]

    def _equal_unit(self, decision: "Decision") -> str:
        """What counts equally in the error, if that is not each input."""
        return "class" if decision.problem.is_balanced else ""

    def _claim(self, decision: "Decision") -> str:
        level = in_percent(self.certificate.delta)
        return f"With {level} confidence, {decision.claim(self.certificate.bound)}"


class HeldOut(Certified, frozen=True, kw_only=True, tag="hold-out"):
    """The hold-out certificate.

    Attributes:
        held_out: The number of examples that it is from.
        confusion: For classes: each true class, predicted class and count that occurred.
        groups: The number of groups that those examples are, if whole groups were held out.
    """

    title = "Hold-out"

    held_out: int
    confusion: tuple[tuple[int, int, int], ...] = ()
    groups: int = 0

    def _equal_unit(self, decision: "Decision") -> str:
        return "group" if self.groups else super()._equal_unit(decision)

    def _claim(self, decision: "Decision") -> str:
        return super()._claim(decision) + " on the rows of a new group" * bool(self.groups)

    def summary(self, decision: "Decision", encoder: InputEncoder) -> list[str]:
        headline, *particulars = decision.measured(self)
        return [headline, *super().summary(decision, encoder), *particulars]


class Gibbs(Certified, frozen=True, kw_only=True, tag="pac-bayes"):
    """The PAC-Bayes certificate, which covers predictions from random draws of the weights."""

    title = "PAC-Bayes"

    kl: float
    num_samples: int

    def details(self) -> list[str]:
        return [*super().details(), f"KL {self.kl:.2f}, on {self.num_samples} certified examples."]

    def _claim(self, decision: "Decision") -> str:
        return (
            f"With probability {confidence(self.certificate.delta)}, the error of the Gibbs "
            f"classifier is at most {round_up(self.certificate.bound)}"
        )


class DoubledGibbs(Certified, frozen=True, tag="doubled"):
    """Twice the PAC-Bayes certificate of a linear head, which covers its mean weights."""

    title = "Doubled PAC-Bayes"


class Forecasted(Guarantee, frozen=True, kw_only=True, tag="forecast"):
    """A forecast from a run's test tasks. `Forecast` and `ForecastCheck` explain most fields.

    Attributes:
        scored_on: The examples that each calibration task's error was measured on, in words.
        assumes: How those tasks were drawn, in words.
        classes_needed: The test classes that `asked_delta` needs, or 0 for natural tasks.
    """

    bound: float
    delta: float
    asked_delta: float
    vacuous: bool
    num_tasks: int
    tasks_needed: int
    scored_on: str
    assumes: str = ""
    classes_needed: int = 0
    own_error: float | None
    contradicted: bool
    caveat: str

    def statement(self, decision: "Decision") -> str:
        error, shown = decision.problem.error_name, decision.problem.shown
        level = in_percent(self.delta)
        if has_too_few := self.num_tasks < self.tasks_needed:
            level = f"{math.floor(1000 * (1 - self.delta)) / 10:g}%"
        lines = [
            f"Forecast: with {level} confidence, the {error} on {self.scored_on} is at most "
            f"{shown(self.bound)}{', which is vacuous' * self.vacuous}.",
            f"The true {error} may be higher. The confidence is an average over tasks, and no "
            "promise for this one.",
            f"It holds only if your task is like the {self.num_tasks} from the run's test part "
            f"that it was calibrated on. {self.assumes}".strip(),
        ]
        if has_too_few:
            asked = in_percent(self.asked_delta)
            classes = f", from {self.classes_needed} test classes" if self.classes_needed else ""
            lines.append(f"{asked} would need {self.tasks_needed} tasks{classes}.")
        if self.own_error is None:
            lines.append("With one example of each class, your own examples can't check it.")
        elif self.contradicted:
            lines.append(
                f"Warning: your own leave-one-out {error} is {shown(self.own_error)}, which "
                "contradicts it. Your task is probably unlike the run's, so don't rely on the "
                "forecast."
            )
        else:
            lines.append(f"Your own leave-one-out {error} is {shown(self.own_error)}.")
        return "\n".join([*lines, self.caveat]).strip()


def in_percent(delta: float) -> str:
    """1 − δ, with all its digits."""
    return (
        f"{(100 * (1 - Decimal(str(delta)))).normalize():f}%"
        if delta >= 1e-9
        else confidence(delta)
    )
