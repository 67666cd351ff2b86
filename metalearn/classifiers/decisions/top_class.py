"""Answers with the class that has the largest logit, and bounds how often that is wrong."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from metalearn.classifiers.confusion import ALL_LISTED, Confusion
from metalearn.classifiers.decisions.decision import Decision
from metalearn.classifiers.guarantees import HeldOut
from metalearn.evaluation import Certificate
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.evaluation.problems import held_out_count
from metalearn.models.decisions import predicted_class
from metalearn.text import counted, printable

_CLASSES_NAMED = 8


class Predictions(NamedTuple):
    """What a classifier says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        labels: Each input's predicted class name. It is empty if there was nothing to go by, and
            the probabilities are then NaN.
        probabilities: `[inputs, classes]` softmax outputs, in the order of the classifier's
            `class_names`. They are calibrated by cross-validation where the examples allow it,
            and no certificate covers them.
    """

    inputs: list[str]
    labels: list[str]
    probabilities: np.ndarray


class TopClass(Decision):
    """Gives one class for each input."""

    def decide(self, names: list[str], outputs: np.ndarray) -> Predictions:
        class_names, odds = list(self.classes), np.exp(outputs - outputs.max(1, keepdims=True))
        numbers = np.where(np.isnan(outputs[:, 0]), -1, predicted_class(outputs))
        labels = [class_names[number] if number >= 0 else "" for number in numbers]
        return Predictions(names, labels, (odds / odds.sum(1, keepdims=True)).astype(np.float32))

    @staticmethod
    def columns(answers: Predictions) -> dict[str, list[str]]:
        probabilities = ["" if np.isnan(x) else f"{x:.6f}" for x in answers.probabilities.max(1)]
        return {"input": answers.inputs, "label": answers.labels, "probability": probabilities}

    def certify(self, scores: HeldOutScores, delta: float, caveat: str) -> HeldOut:
        predicted = np.asarray(predicted_class(scores.outputs))
        return HeldOut(
            certificate=scores.certificate(delta),
            caveat=caveat,
            held_out=len(predicted),
            groups=scores.group_count,
            confusion=Confusion.of(self.classes, scores.targets, predicted).cells,
        )

    def claim(self, bound: float) -> str:
        return f"the error is at most {self.problem.shown(bound)}"

    def measured(self, guarantee: HeldOut) -> list[str]:
        confusion = Confusion(list(self.classes), guarantee.confusion)
        right, held_out, _ = confusion.totals()
        accuracy = right.sum() / guarantee.held_out
        counts = zip(right, held_out, self.classes.values(), strict=True)
        rows = [f"{x} of {y} right, from {size} examples" for x, y, size in counts]
        lines = [f"Accuracy: {accuracy:.1%}, on {guarantee.held_out} held-out examples.", ""]
        lines += confusion.listed((right + (held_out == 0)) / np.maximum(held_out, 1), rows)
        if len(self.classes) > ALL_LISTED:
            lines += confusion.most_confused()
        if guarantee.groups:
            groups = counted(guarantee.groups, "group")
            error = guarantee.certificate.terms["empirical"]
            lines[0] += f" With each group counting equally, it is {1 - error:.1%}."
            lines += ["", f"Those are {groups}. Only more groups can tighten the bound."]
        elif self.problem.is_balanced:
            lines += ["", advice(guarantee.certificate, self.classes)]
        return lines


def advice(certificate: Certificate, sizes: Mapping[str, int]) -> str:
    """How many more examples would halve the gap between the measured error and its bound."""
    terms = certificate.terms
    wanted = _size_to_halve(terms, min(sizes.values()), len(sizes), certificate.delta)
    lacking = {name: wanted - size for name, size in sizes.items() if size < wanted}
    if len(lacking) == len(sizes) and len(set(lacking.values())) == 1:
        more = f"{max(lacking.values())} more examples of each class"
    elif len(lacking) > _CLASSES_NAMED:
        more = f"{wanted} examples in each class"
    else:
        more = ", ".join(f"{count} more of {printable(name)}" for name, count in lacking.items())
    # The bound is printed rounded up, and this is the difference of the printed figures.
    points = np.ceil(1000 * certificate.bound) / 10 - round(100 * terms["empirical"], 1)
    return (
        f"The bound is {points:.1f} points above the measured error. "
        f"About {more} would halve that. Choose the number first: if you add examples until the "
        "bound looks good, it no longer holds."
    )


def _size_to_halve(terms: Mapping[str, float], smallest: int, ways: int, delta: float) -> int:
    """The size that the smallest class needs for half the margin, if the error stays as it is."""
    size, error = smallest, terms["empirical"]
    while True:
        size += max(size // 50, 1)
        count = ways * held_out_count(size, ways)
        errors = round(error * count)
        if binomial_upper_bound(errors, count, delta) - errors / count <= terms["margin"] / 2:
            return size
