"""The table of evaluators, which turn a trained learner into the numbers of `result.json`.

A new guarantee is a module here and a line in `EVALUATORS`. Its `evaluate` gives its entry of the
result, and its `claims` reads that entry as `Claim`s, which every summary and page then shows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from metalearn.claims import Claim
from metalearn.evaluation import NoCertificateError, NoForecastError, NoTheoremError
from metalearn.runs.evaluators import (
    each_task,
    environment_certificates,
    forecast,
    gap,
    measurements,
)
from metalearn.runs.evaluators.evaluation import Evaluation, Result


class Evaluator(NamedTuple):
    """One line of the table.

    Attributes:
        name: What the entry is called where it is missing, as in "No forecast."
        applies: Whether it has anything to say of this run.
        evaluate: Its entry, given the result so far. If it raises why there is none, the reason
            goes under `no_ENTRY`.
        claims: What a result that has its entry promises. It is given old results too.
        needs_new_examples: Whether copies among the examples would void it.
    """

    name: str
    applies: Callable[[Evaluation], bool]
    evaluate: Callable[[Evaluation, Result], Result]
    claims: Callable[[Result], Sequence[Claim]]
    needs_new_examples: bool = True


def _certifies(judged: Evaluation) -> bool:
    return judged.run.config.certify


EVALUATORS = {
    "information": Evaluator(
        "bound on the gap", gap.applies, gap.evaluate, gap.claims, needs_new_examples=False
    ),
    "theorems": Evaluator(
        "value for the LML paper's theorems",
        measurements.has_theorem,
        measurements.theorems,
        claims=lambda result: [],
        needs_new_examples=False,
    ),
    "holdout_certificate": Evaluator(
        "hold-out certificate", _certifies, each_task.holdout, each_task.holdout_claims
    ),
    "forecast": Evaluator(
        "forecast", lambda judged: judged.run.config.forecast, forecast.evaluate, forecast.claims
    ),
    "certificate": Evaluator(
        "PAC-Bayes certificate for each task",
        _certifies,
        each_task.pac_bayes,
        each_task.pac_bayes_claims,
    ),
    "environment_certificates": Evaluator(
        "certificate for tasks to come",
        _certifies,
        environment_certificates.evaluate,
        environment_certificates.claims,
    ),
}
"""By their keys in `result.json`, in the order in which they run and are shown."""


def evaluate(judged: Evaluation) -> dict[str, Any]:
    """The content of `result.json`."""
    result = {**judged.identity, **measurements.measure(judged)}
    for key, evaluator in EVALUATORS.items():
        if not evaluator.applies(judged):
            continue
        try:
            if evaluator.needs_new_examples and judged.independence.refusal:
                raise NoCertificateError(judged.independence.refusal)
            result[key] = evaluator.evaluate(judged, result)
        except (NoCertificateError, NoForecastError, NoTheoremError) as reason:
            result[f"no_{key}"] = str(reason)
    return result
