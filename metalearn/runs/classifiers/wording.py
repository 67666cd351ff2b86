"""A classifier's record in words: plain ones first, and the theory's only when asked for."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

import numpy as np

from metalearn.evaluation.certificate import confidence, is_vacuous, round_up
from metalearn.evaluation.holdout import default_fraction
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.runs.text import printable

Record = Mapping[str, Any]

_CLASSES_NAMED = 8


def error_bound(record: Record) -> float | None:
    """The certificate of the default predictions."""
    if "holdout" in record:
        return record["holdout"]["bound"]
    if "certificate" not in record or record["random_trunk"]:
        return None
    # Before format 3 they were a posterior's mean. Where that errs, so does half the posterior.
    return 2 * record["certificate"]["bound"]


def guarantee(record: Record, *, gibbs: bool) -> str:
    """What is guaranteed of `predict`, with or without `gibbs`."""
    if "forecast" in record and not gibbs:
        return _forecast(record)
    if gibbs and "certificate" in record:
        entry = record["certificate"]
        claim = f"With probability {confidence(entry['delta'])}, the error of the Gibbs classifier"
        bound, shown = entry["bound"], round_up(entry["bound"])
    elif not gibbs and (bound := error_bound(record)) is not None:
        delta = record.get("holdout", record.get("certificate"))["delta"]
        claim, shown = f"With {_in_percent(delta)} confidence, the error", _rounded_up(bound)
        if _is_regression(record):
            cap = record["settings"]["loss_cap"]
            claim = f"{claim.removesuffix('error')}mean squared error, with each capped at {cap:g},"
            shown = _to_figures(bound)
    elif "certificate" in record:
        return (
            "No certificate for the mean weights, as the trunk is random. Predict with --gibbs, "
            "which draws the weights that the certificate covers."
        )
    else:
        return f"No certificate. {record['no_certificate']}"
    if (
        record["holdout"]["vacuous"]
        if _is_regression(record)
        else is_vacuous(bound, len(record["classes"]))
    ):
        shown += ", which is vacuous: guessing would do as well"
    return f"{claim} is at most {shown}. {record['caveat']}".strip()


def reminder(record: Record, *, gibbs: bool) -> str:
    """The guarantee and, if there is one, its main assumption."""
    if "certificate" not in record if gibbs else error_bound(record) is None:
        return guarantee(record, gibbs=gibbs)
    start = "Inputs" if _is_natural(record) else "Each class counts equally in that, and inputs"
    return f"{guarantee(record, gibbs=gibbs)}\n{start} must be like the examples it learned from."


def assumptions(record: Record) -> str:
    """What a certificate rests on."""
    model = "the backbone" if "backbone" in record else "any model that made their features"
    balance = "" if _is_natural(record) else "Each class counts equally in that. "
    return (
        f"{balance}It assumes that new inputs come from the same source "
        "as your examples, that those are independent (no bursts or near copies), and that "
        f"{model} was not trained on them."
    )


def summary(record: Record) -> str:
    """What a user needs to know, in a few lines."""
    if error_bound(record) is None:
        return guarantee(record, gibbs=False)
    lines = [guarantee(record, gibbs=False), assumptions(record)]
    if "holdout" not in record:
        return "\n".join(lines)
    if _is_regression(record):
        count = sum(record["classes"].values()) - record["fitted"]
        error = record["holdout"]["terms"]["empirical"]
        measured = f"Capped mean squared error: {_to_figures(error)}, on {count} held-out examples."
        return "\n".join([measured, *lines])
    right, held_out = map(sum, zip(*_results(record), strict=True))
    measured = f"Accuracy: {right / held_out:.1%}, on {held_out} held-out examples."
    more = [] if _is_natural(record) else ["", advice(record)]
    return "\n".join([measured, *lines, "", *_class_lines(record), *more])


def details(record: Record) -> str:
    """Each certificate, with its terms."""
    lines = []
    for name, entry in (
        ("Hold-out", record.get("holdout")),
        ("PAC-Bayes", record.get("certificate")),
    ):
        if entry:
            terms = (f"{x:.3f} {term.replace('_', ' ')}" for term, x in entry["terms"].items())
            lines.append(
                f"{name} certificate {round_up(entry['bound'])} = {' + '.join(terms)}, at δ = "
                f"{entry['delta']:g}. Predictor: {entry['predictor']}. "
                f"Covers: {entry['population']}."
            )
    if "certificate" in record:
        lines.append(f"KL {record['kl']:.2f}, on {record['num_samples']} certified examples.")
    return "\n".join([*lines, f"predict --gibbs: {guarantee(record, gibbs=True)}"])


def advice(record: Record) -> str:
    """How many more examples would halve the gap between the measured error and its bound."""
    terms, sizes = record["holdout"]["terms"], record["classes"]
    wanted = size_to_halve(terms, min(sizes.values()), len(sizes), record["holdout"]["delta"])
    lacking = {name: wanted - size for name, size in sizes.items() if size < wanted}
    if len(lacking) == len(sizes) and len(set(lacking.values())) == 1:
        more = f"{max(lacking.values())} more examples of each class"
    elif len(lacking) > _CLASSES_NAMED:
        more = f"{wanted} examples in each class"
    else:
        more = ", ".join(f"{count} more of {printable(name)}" for name, count in lacking.items())
    return (
        f"The bound is {100 * terms['margin']:.1f} points above the measured error. "
        f"About {more} would halve that."
    )


def size_to_halve(terms: Mapping[str, float], smallest: int, ways: int, delta: float) -> int:
    """The size that the smallest class needs for half the margin, if the error stays as it is."""
    size, error = smallest, terms["empirical"]
    while True:
        size += max(size // 50, 1)
        count = ways * (size - round(default_fraction(size) * size))
        errors = round(error * count)
        if binomial_upper_bound(errors, count, delta) - errors / count <= terms["margin"] / 2:
            return size


def _forecast(record: Record) -> str:
    entry, is_regression = record["forecast"], _is_regression(record)
    error, shown = ("mean squared error", _to_figures) if is_regression else ("error", _rounded_up)
    vacuous = ", which is vacuous" if entry["vacuous"] else ""
    has_enough = entry["num_tasks"] >= entry["tasks_needed"]
    level = (
        _in_percent(entry["delta"])
        if has_enough
        else f"{math.floor(1000 * (1 - entry['delta'])) / 10:g}%"
    )
    lines = [
        f"Forecast: with {level} confidence, the {error} on {entry['scored_on']} is at most "
        f"{shown(entry['bound'])}{vacuous}.",
        f"That holds only if your task is like the {entry['num_tasks']} from the run's test part "
        "that it was calibrated on: the same kind of data, and no harder. The confidence is an "
        "average over such tasks, and no promise for this one.",
    ]
    if not has_enough:
        asked = _in_percent(entry["asked_delta"])
        classes = (
            f", from {entry['classes_needed']} test classes" if "classes_needed" in entry else ""
        )
        lines.append(f"{asked} would need {entry['tasks_needed']} tasks{classes}.")
    if entry["own_error"] is None:
        lines.append("With one example of each class, your own examples can't check it.")
    elif entry["contradicted"]:
        lines.append(
            f"Warning: your own leave-one-out {error} is {shown(entry['own_error'])}, which "
            "contradicts it. Your task is probably unlike the run's, so don't rely on the forecast."
        )
    else:
        lines.append(f"Your own leave-one-out {error} is {shown(entry['own_error'])}.")
    return "\n".join([*lines, entry["caveat"]]).strip()


def _is_natural(record: Record) -> bool:
    return bool(record["settings"].get("task_column"))


def _is_regression(record: Record) -> bool:
    return "target" in record["inputs"]


def _results(record: Record) -> list[list[int]]:
    """Each class's right and held-out examples."""
    results = np.zeros((len(record["classes"]), 2), int)
    for label, predicted, count in record["confusion"]:
        results[label] += count * (label == predicted), count
    return results.tolist()


def _class_lines(record: Record) -> list[str]:
    names = list(map(printable, record["classes"]))
    width = min(max(map(len, names)), 40)
    return [
        f"  {name:<{width}}  {right} of {held_out} right, from {size} examples"
        for name, size, (right, held_out) in zip(
            names, record["classes"].values(), _results(record), strict=True
        )
    ]


def _in_percent(delta: float) -> str:
    return (
        f"{(100 * (1 - Decimal(str(delta)))).normalize():f}%"
        if delta >= 1e-9
        else confidence(delta)
    )


def _rounded_up(bound: float) -> str:
    return f"{math.ceil(bound * 1000) / 10:.1f}%"


def _to_figures(bound: float) -> str:
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal_from_float(bound):f}"
