"""What is promised of a predictor, and the one place where a promise is put into words."""

import math
from decimal import ROUND_CEILING, Context
from typing import Literal, Self

from msgspec import Struct

from metalearn.text import confidence, round_up, terms_in_words


class Claim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A promise, or the reason that there is none. `str` gives its sentence.

    Attributes:
        kind: A certificate is wrong with a chance of `delta`. So is a forecast, if the task is like
            the calibration tasks. An average holds only as a mean over `averaged_over`.
        name: What it is called, such as "hold-out certificate".
        says: What is promised, with `{}` for the value.
        unit: A share and a number are bounds, which are shown rounded up. A level was asked for.
        population: The inputs or tasks that it is about. In the sentence it follows "on".
        terms: Named parts that add up to the value.
        measured: Figures that were measured beside it, by their labels. They promise nothing.
        assumes: Sentences on when it holds, for the details.
        caveat: Sentences that must be said wherever it is. With no promise, they are the reason.
        vacuous: Whether a predictor that ignores its input would do as well.
    """

    kind: Literal["certificate", "forecast", "average", "none"]
    name: str = "certificate"
    says: str = "the error is at most {}"
    value: float = 0.0
    unit: Literal["share", "number", "level"] = "share"
    population: str
    delta: float | None = None
    averaged_over: str = "draws of the examples"
    terms: dict[str, float] = {}
    measured: dict[str, float] = {}
    predictor: str = ""
    assumes: str = ""
    caveat: str = ""
    vacuous: bool = False

    @classmethod
    def refused(cls, reason: str, name: str = "certificate") -> Self:
        """Says why there is no such promise."""
        return cls(kind="none", name=name, population="", caveat=reason)

    def __str__(self) -> str:
        return f"{self.promise()} {self.caveat}".strip()

    def promise(self) -> str:
        """Its sentence, less the caveat."""
        if self.kind == "none":
            return f"No {self.name}."
        if self.delta is None:
            chance = f"on average over {self.averaged_over}"
        else:
            chance = f"with {confidence(self.delta)} confidence"
        opening = f"Forecast: {chance}" if self.kind == "forecast" else _capitalised(chance)
        vacuous = ", which is vacuous" if self.vacuous else ""
        if self.vacuous and self.kind != "average":
            vacuous += ": always giving the commonest answer would do as well"
        promised = self.says.replace("{}", shown(self.value, self.unit))
        return f"{opening}, {promised} on {self.population}{vacuous}."

    def details(self) -> list[str]:
        """Its terms, its predictor and what it assumes."""
        if self.kind == "none":
            return []
        words = _capitalised(self.name)
        if self.unit != "level":
            words += f" {round_up(self.value)}"
        if self.terms:
            words += f" = {terms_in_words(self.terms)}"
        words += "." if self.delta is None else f", at δ = {self.delta:.3g}."
        if self.predictor:
            words += f" Predictor: {self.predictor}."
        return [f"{words} {self.assumes}".strip()]


def shown(value: float, unit: str = "share") -> str:
    """A promised value in one of a claim's units, so that it never reads as better than it is."""
    if not math.isfinite(value):
        return str(value)
    if unit == "level":
        return f"{100 * value:.10g}%"
    if unit == "share":
        return f"{math.ceil(value * 1000) / 10:.1f}%"
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal_from_float(value):f}"


def _capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]  # `str.capitalize` would give "Pac-bayes".
