"""The rules that add to a prediction when `predict` asks: sets, confidence and familiarity.

Each needs only the held-out scores, so none refits. A new one is a `Rule` in `FOR_CLASSES`.
"""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from metalearn.classifiers.answers.confident import Confident
from metalearn.classifiers.answers.conformal import Familiar, Intervals, Sets, SetsForEachClass
from metalearn.classifiers.answers.rule import Rule, TopK
from metalearn.classifiers.evidence import Evidence
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions

_LEAST_CHANCE = 1e-6
FOR_CLASSES: dict[str, type[Rule]] = {
    "top_k": TopK,
    "coverage": Sets,
    "max_error": Confident,
    "turn_away": Familiar,
}
"""The rules, by the names of their options."""
OPTIONS = (*FOR_CLASSES, "delta", "each_class")
FOR_REGRESSION: dict[str, type[Rule]] = {"coverage": Intervals, "turn_away": Familiar}


def chosen_rules(
    record: ClassifierRecord, evidence: Evidence, options: Mapping[str, Any]
) -> list[Rule]:
    """The rules whose options aren't None. It raises if the classifier can't give one of them."""
    levels = {name: x for name, x in options.items() if x is not None and name != "each_class"}
    asked = {name: _checked(name, x) for name, x in levels.items()}
    delta, rules = asked.pop("delta", None), FOR_CLASSES
    if not record.problem.has_classes:
        rules = FOR_REGRESSION
    if lacking := asked.keys() - rules.keys():
        raise InputError(f"{_flag(min(lacking))} is for classes. A regression takes --coverage.")
    if options.get("each_class"):
        if not (record.problem.has_classes and "coverage" in asked):
            raise InputError("--each-class is for the sets of classes that --coverage gives.")
        rules = rules | {"coverage": SetsForEachClass}
    if {"top_k", "coverage"} <= asked.keys():
        raise InputError("Give --top-k or --coverage, and not both: each makes the set.")
    if delta is not None and not asked.keys() - {"top_k"}:
        raise InputError("--delta needs --coverage, --max-error or --turn-away.")
    usual = record.guarantee.delta or CertificateOptions.delta
    deltas = {"max_error": delta or usual}  # It is always a certificate.
    found = [rules[x](record, evidence, level, deltas.get(x, delta)) for x, level in asked.items()]
    for rule in found:
        rule.shortage()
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
        **{name: options[name] for name in ("delta", "each_class")},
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
