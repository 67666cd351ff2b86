"""Answers only where the top class is probable enough, and certifies the error of those answers."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.bounds.selective import log_factors
from metalearn.classifiers.decisions.chosen import ChosenDecision, Outcome, percent, truths
from metalearn.classifiers.evidence import LEAST_KNOWN, Confidences, Outputs, top_log_odds
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.thresholds import ROUNDING
from metalearn.text import counted

_GROWTHS = np.geomspace(1.25, 100, 50)
"""The multiples of the held-out examples that are tried, to say how many it would take."""


class Confident(ChosenDecision):
    """`[inputs]` booleans: whether each one's label can be acted on."""

    flag = "--max-error"

    delta: float

    def decide(self, found: Outputs) -> np.ndarray:
        threshold = self._test[0]
        return (top_log_odds(found.outputs) >= threshold) & (threshold < np.inf) & found.is_covered

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        return {"confident": truths(self.decide(found))}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        is_wrong, answered = found.outputs.argmax(1) != targets, self.decide(found)
        share = "share answered", answered
        return Outcome("Error among the confident answers", self.level, is_wrong, answered, share)

    def claim(self) -> str:
        return f"at most {percent(self.level)} of the confident answers are wrong"

    def shortage(self) -> str:
        threshold, logs = self._test
        if threshold < np.inf:
            return ""
        scores = self._held_out(self._fewest)
        count = scores.group_count or len(scores.targets)
        unit = "held-out group" if scores.group_count else "held-out example"
        with np.errstate(over="ignore"):
            evidence = np.exp(_GROWTHS[:, None, None] * logs).mean(-1).max(-1)
        if (passes := evidence * self.delta >= 1).any():
            wanted = max(round(count * _GROWTHS[passes.argmax()]), self._fewest)
            remedy = (
                "Choosing answers takes more examples than bounding the error of all. At the same "
                f"accuracy, it would take about {self._support_for(wanted)}."
            )
        else:
            remedy = (
                "Even its surest answers err too often. Allow more, or give more examples: with no "
                f"mistakes it would take {self._support_for(self._fewest)}."
            )
        return (
            f"Its {counted(count, unit)} can't certify --max-error {self.level:g} for any answers, "
            f"so none is confident. {remedy}"
        )

    @cached_property
    def _fewest(self) -> int:
        """The held-out examples that it takes if all of them are answered rightly."""
        counts = np.unique(np.geomspace(1, 1e9, 2000).astype(int))
        with reporting_precision():
            evidence = _selective_evidence(right=counts, wrong=0, alpha=self.level)
        return int(counts[np.append(np.asarray(evidence)[:-1] * self.delta >= 1, True).argmax()])

    @cached_property
    def _test(self) -> tuple[float, np.ndarray]:
        """The least log-odds that are answered, and the held-out evidence for each quantile."""
        scores = self.evidence.held_out or self._held_out(self._fewest)
        held_out = Confidences.of(scores.outputs, scores.targets)
        if (known := self.evidence.held_out_known) is not None:
            # The test must be of the rule that answers. NaN passes no threshold.
            held_out = held_out._replace(odds=np.where(known < LEAST_KNOWN, np.nan, held_out.odds))
        count = scores.group_count or len(scores.targets)  # Held-out groups' sizes are data.
        with reporting_precision():
            threshold, logs = _tested(
                held_out, scores.groups, self.evidence.out_of_fold, count, self.level, self.delta
            )
        return float(threshold), np.asarray(logs)


_selective_evidence = jax.jit(bounds.selective_evidence)


@partial(jax.jit, static_argnums=(4, 5))
def _tested(
    held_out: Confidences,
    groups: Any,
    out_of_fold: Confidences | None,
    count: int,
    alpha: float,
    delta: float,
) -> tuple[Array, Array]:
    candidates: Any = np.array([-np.inf])  # With no cross-validation, it answers all or none.
    if out_of_fold is not None:
        odds, is_wrong = out_of_fold
        candidates = bounds.confidence_candidates(
            confidences=odds, is_wrong=is_wrong, count=count, alpha=alpha
        )
        candidates -= ROUNDING
    odds, is_wrong = held_out
    options = {"candidates": candidates, "alpha": alpha, "groups": groups}
    threshold = bounds.confidence_threshold(
        confidences=odds, is_wrong=is_wrong, delta=delta, **options
    )
    return threshold, log_factors(odds, is_wrong, **options)
