"""The rules that turn a classifier's outputs into answers. Each is one file."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from metalearn.classifiers.decisions.chosen import ChosenDecision
from metalearn.classifiers.decisions.confident import Confident
from metalearn.classifiers.decisions.decision import Decision
from metalearn.classifiers.decisions.familiar import Familiar
from metalearn.classifiers.decisions.sets import Intervals, Sets, TopK
from metalearn.classifiers.decisions.top_class import TopClass
from metalearn.classifiers.decisions.value import Value
from metalearn.classifiers.evidence import Evidence
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.guarantees import Certified
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions
from metalearn.evaluation.problems import Problem

FOR_CLASSES: dict[str, type[ChosenDecision]] = {
    "top_k": TopK,
    "coverage": Sets,
    "max_error": Confident,
    "turn_away": Familiar,
}
"""The rules that can be chosen at `predict`, by the names of their options."""
FOR_REGRESSION: dict[str, type[ChosenDecision]] = {"coverage": Intervals, "turn_away": Familiar}

_LEAST_CHANCE = 1e-6


def default_decision(problem: Problem, classes: Mapping[str, int]) -> Decision:
    """The rule of `predict`."""
    return (TopClass if problem.has_classes else Value)(problem, classes)


def chosen_decisions(
    record: ClassifierRecord, evidence: Evidence, options: Mapping[str, Any]
) -> list[ChosenDecision]:
    """The rules whose options aren't None. It raises if the classifier can't give one of them."""
    asked = {name: _checked(name, x) for name, x in options.items() if x is not None}
    delta, rules = asked.pop("delta", None), FOR_CLASSES
    if not record.problem.has_classes:
        rules = FOR_REGRESSION
    if lacking := asked.keys() - rules.keys():
        raise InputError(f"{_flag(min(lacking))} is for classes. A regression takes --coverage.")
    if {"top_k", "coverage"} <= asked.keys():
        raise InputError("Give --top-k or --coverage, and not both: each makes the set.")
    if delta is not None and not asked.keys() - {"top_k"}:
        raise InputError("--delta needs --coverage, --max-error or --turn-away.")
    guarantee = record.guarantee
    usual = guarantee.certificate if isinstance(guarantee, Certified) else CertificateOptions()
    deltas = {"max_error": delta or usual.delta}  # It is always a certificate.
    found = [rules[x](record, evidence, level, deltas.get(x, delta)) for x, level in asked.items()]
    for decision in found:
        decision.shortage()
    return found


def usual_levels(evidence: Evidence, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """If the options name no rule, all the rules that there is evidence for."""
    if any(options[name] is not None for name in FOR_CLASSES):
        return options
    scores = evidence.held_out
    return {
        "coverage": 0.9 if scores or evidence.other_tasks else None,
        "max_error": 0.1 if scores and scores.problem.has_classes else None,
        "turn_away": 0.05 if evidence.class_means else None,
        "delta": options["delta"],
    }


def _checked(name: str, value: Any) -> float:
    if name == "top_k":
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"--top-k must be a whole number from 1 up, not {value!r}.")
        return int(value)
    least = 1e-300 if name == "delta" else _LEAST_CHANCE
    if not (isinstance(value, Real) and least <= float(value) <= 1 - _LEAST_CHANCE):
        example = 0.9 if name == "coverage" else 0.05
        raise InputError(
            f"{_flag(name)} must be between {least:g} and {1 - _LEAST_CHANCE:g}, such as "
            f"{example}, and not {value!r}."
        )
    return float(value)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
