"""The confident answers: those above a threshold at which their error can be certified."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.bounds.selective import log_factors
from metalearn.classifiers.answers.rule import Outcome, Rule
from metalearn.classifiers.evidence import (
    LEAST_KNOWN,
    Confidences,
    Outputs,
    top_log_odds,
)
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.thresholds import ROUNDING
from metalearn.text import counted

_QUANTILES = np.arange(49, 0, -1) / 50
_GROWTHS = np.geomspace(1.25, 100, 50)
"""The multiples of the held-out examples that are tried, to say how many it would take."""


class Confident(Rule):
    """`[inputs]` booleans: whether each one's label can be acted on."""

    flag, column = "--max-error", "confident"
    says = "at most {} of the confident answers are wrong"

    delta: float

    def decide(self, found: Outputs) -> np.ndarray:
        threshold = self._test[0]
        return (top_log_odds(found.outputs) >= threshold) & (threshold < np.inf) & found.is_covered

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        is_wrong, answered = found.outputs.argmax(1) != targets, self.decide(found)
        share = "share answered", answered
        return Outcome("Error among the confident answers", self.level, is_wrong, answered, share)

    def shortage(self) -> str:
        threshold, passes = self._test
        if threshold < np.inf:
            return ""
        scores = self._held_out(self._fewest)
        count = scores.group_count or len(scores.targets)
        unit = "held-out group" if scores.group_count else "held-out example"
        if passes.any():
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
        if self._is_exact:
            return int(np.ceil(np.log(self.delta) / np.log1p(-self.level)))
        counts = np.unique(np.geomspace(1, 1e9, 2000).astype(int))
        with reporting_precision():
            evidence = _selective_evidence(right=counts, wrong=0, alpha=self.level)
        return int(counts[np.append(np.asarray(evidence)[:-1] * self.delta >= 1, True).argmax()])

    @cached_property
    def _test(self) -> tuple[float, np.ndarray]:
        """The least log-odds that are answered, and which of the `_GROWTHS` would answer some."""
        scores = self.evidence.held_out or self._held_out(self._fewest)
        held_out = Confidences.of(scores.outputs, scores.targets)
        if (known := self.evidence.held_out_known) is not None:
            # The test must be of the rule that answers. NaN passes no threshold.
            held_out = held_out._replace(odds=np.where(known < LEAST_KNOWN, np.nan, held_out.odds))
        count = scores.group_count or len(scores.targets)  # Held-out groups' sizes are data.
        if self._is_exact:
            return _tested_exactly(held_out, self.evidence.out_of_fold, self.level, self.delta)
        with reporting_precision():
            threshold, logs = _tested(
                held_out, scores.groups, self.evidence.out_of_fold, count, self.level, self.delta
            )
        with np.errstate(over="ignore"):
            evidence = np.exp(_GROWTHS[:, None, None] * np.asarray(logs)).mean(-1).max(-1)
        return float(threshold), evidence * self.delta >= 1

    @property
    def _is_exact(self) -> bool:
        """Among the answers to identically distributed rows, the mistakes are binomial."""
        return not (self.record.problem.is_balanced or self.record.groups)


def _tested_exactly(
    held_out: Confidences, out_of_fold: Confidences | None, alpha: float, delta: float
) -> tuple[float, np.ndarray]:
    """Tests ever laxer thresholds by the binomial tail, from the likeliest until one fails."""
    from scipy.special import betainc

    candidates = np.array([-np.inf])  # With no cross-validation, it answers all or none.
    if out_of_fold is not None:
        candidates = np.append(np.quantile(out_of_fold.odds, _QUANTILES) - ROUNDING, -np.inf)
        chances = _chances_to_pass(out_of_fold.odds, candidates, len(held_out.odds), alpha, delta)
        candidates = candidates[chances.argmax() :]
    is_answered, growths = held_out.odds >= candidates[:, None], np.append(1, _GROWTHS)[:, None]
    wrong = growths * (is_answered & held_out.is_wrong).sum(1)
    right = growths * is_answered.sum(1) - wrong
    passes = (right > 0) & (betainc(right, wrong + 1, 1 - alpha) <= delta)
    return np.append(np.inf, candidates)[np.cumprod(passes[0]).sum()], passes[1:].any(1)


def _chances_to_pass(
    odds: np.ndarray, candidates: np.ndarray, count: int, alpha: float, delta: float
) -> np.ndarray:
    """For `count` rows like these. Calibrated odds tell the error better than a few mistakes do."""
    from scipy.special import bdtr, bdtrik, expit, ndtri

    is_answered = odds >= candidates[:, None]
    shares = is_answered.mean(1, keepdims=True)
    errors = (is_answered * expit(-odds)).mean(1, keepdims=True) / shares.clip(min=1e-9)
    spread = np.sqrt(count * shares * (1 - shares)) * ndtri(_QUANTILES)
    answers = np.round(count * shares + spread).clip(1, count).astype(int)
    chances = bdtr(np.floor(bdtrik(delta, answers, alpha)), answers, errors)
    return np.where((1 - alpha) ** answers <= delta, chances, 0).mean(1)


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
