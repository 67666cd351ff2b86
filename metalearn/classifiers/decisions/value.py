"""Answers a regression with one number, and bounds its capped squared error."""

from functools import partial
from typing import NamedTuple

import numpy as np

from metalearn.classifiers.decisions.decision import Decision
from metalearn.classifiers.guarantees import HeldOut
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Regression


class PredictedValues(NamedTuple):
    """What a regression says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        values: `[inputs]`, each prediction in the units of the target, or NaN for a blank row.
    """

    inputs: list[str]
    values: np.ndarray


class Value(Decision):
    """Gives the output in the units of the target."""

    problem: Regression

    def decide(self, names: list[str], outputs: np.ndarray) -> PredictedValues:
        return PredictedValues(names, self.problem.centre + self.problem.scale * outputs[:, 0])

    @staticmethod
    def columns(answers: PredictedValues) -> dict[str, list[str]]:
        shown = partial(np.format_float_positional, precision=7, fractional=False, trim="-")
        values = ["" if np.isnan(x) else shown(x) for x in answers.values]
        return {"input": answers.inputs, "value": values}

    def certify(self, scores: HeldOutScores, delta: float, caveat: str) -> HeldOut:
        return HeldOut(
            certificate=scores.certificate(delta),
            caveat=caveat,
            held_out=len(scores.targets),
            groups=scores.group_count,
        )

    def claim(self, bound: float) -> str:
        error = f"mean squared error, with each capped at {self.problem.cap:g},"
        return f"the {error} is at most {self.problem.shown(bound)}"

    def measured(self, guarantee: HeldOut) -> list[str]:
        error = self.problem.shown(guarantee.certificate.terms["empirical"])
        return [f"Capped mean squared error: {error}, on {guarantee.held_out} held-out examples."]
