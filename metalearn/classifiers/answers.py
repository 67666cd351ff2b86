"""The rules that add to a prediction when `predict` asks: sets, confidence and familiarity.

Each needs only the held-out scores, so none refits. A new one is a `Rule` in `FOR_CLASSES`.
"""

import csv
import io
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.bounds.selective import log_factors
from metalearn.claims import Claim
from metalearn.classifiers.evidence import (
    LEAST_KNOWN,
    ClassMeans,
    Confidences,
    Evidence,
    Outputs,
    top_log_odds,
)
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions
from metalearn.evaluation.certificate import reporting_precision
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problem_base import size_to_hold_out
from metalearn.evaluation.problems import Regression
from metalearn.evaluation.thresholds import ROUNDING, UnseenScores, nonconformity
from metalearn.text import counted, listed

_LEAST_CHANCE = 1e-6
_QUANTILES = np.arange(49, 0, -1) / 50
_GROWTHS = np.geomspace(1.25, 100, 50)
"""The multiples of the held-out examples that are tried, to say how many it would take."""


class Outcome(NamedTuple):
    """How a rule did on some labelled inputs.

    Attributes:
        name: What its guarantee bounds, in words.
        promised: The most that the mean of the `losses` should be, or None.
        losses: Each input's loss.
        is_counted: Which inputs that mean is over.
        benefit: The name of what is had in return, and each input's amount of it.
        averaged_over: If it is promised only on average: the examples that set the threshold.
        unit: That of a `Claim`.
        worst_of: Of how many classes it is the worst, if it is about one.
    """

    name: str
    promised: float | None
    losses: np.ndarray
    is_counted: np.ndarray | bool = True
    benefit: tuple[str, np.ndarray] | None = None
    averaged_over: int = 0
    unit: str = "level"
    worst_of: int = 0


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """Adds columns to the predictions, at the `level` and any `delta` that were asked for."""

    flag: ClassVar[str]
    """The option that gives the `level`."""
    column: ClassVar[str] = "set"
    says: ClassVar[str]
    caveat: ClassVar[str] = ""

    record: ClassifierRecord
    evidence: Evidence
    level: Any
    delta: float | None = None

    @abstractmethod
    def decide(self, found: Outputs) -> np.ndarray:
        """The answers for some inputs."""

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        """The same, as the columns of a CSV file."""
        answers = self.decide(found)
        if answers.ndim == 1:
            return {self.column: np.where(answers, "true", "false").tolist()}
        return {self.column: _set_cells(self.record.classes, found.outputs, answers)}

    @abstractmethod
    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        """How it did on inputs with these targets."""

    def shortage(self) -> str:
        """If the examples are too few for useful answers: what it does, and how many it takes.

        It raises if they give no answers at all.
        """
        return ""

    def statement(self) -> str:
        """The promise, or else the `shortage`."""
        return self.shortage() or str(self.claim())

    def claim(self) -> Claim:
        """What is promised, and of whom."""
        default = self.record.guarantee
        about: dict[str, Any] = {
            "kind": "average" if self.delta is None else "certificate",
            "population": self.record.population,
            "caveat": self.caveat,
        }
        if default.kind == "forecast":
            about = {"kind": "forecast", "population": default.population, "averaged_over": "tasks"}
            about["caveat"] = f"{default.assumes} It is no promise for this task. {self.caveat}"
        return Claim(says=self.says, value=self.level, unit="level", delta=self.delta, **about)

    def _held_out(self, needed: int) -> HeldOutScores:
        """The held-out scores. The message for having none says that so many are `needed`."""
        if (scores := self.evidence.held_out) is not None:
            return scores
        guarantee, (size, wanted) = self.record.guarantee, self._sizes(needed)
        reason = "An earlier release saved it without their scores. Adapt again."
        if guarantee.kind == "none":
            reason = guarantee.caveat.replace("None was asked for", "It was made with --no-certify")
        elif guarantee.kind == "forecast":
            reason = "It was made with --forecast, which serves only --coverage with no --delta."
            reason += "" if self.evidence.other_tasks else " Even for that, adapt again."
        elif max(self.record.classes.values()) == 1:
            reason = "It has one example of each class."
        if wanted > size:
            reason += f" It would also take {self._support_for(needed)}."
        raise InputError(
            f"{self.flag} {self.level:g} needs held-out examples, and this classifier has none. "
            f"{reason}"
        )

    def _support_for(self, held_out: int) -> str:
        """In words, the support that has so many examples or groups held out."""
        unit = "group" if self.record.groups else "example"
        if self.record.is_given:
            return f"{counted(held_out, f'held-out {unit}')}, drawn at random"
        if self.record.groups:
            return f"{counted(2 * held_out, unit)}, drawn at random"
        each = " of each class" if self.record.problem.is_balanced else ""
        return f"{counted(self._sizes(held_out)[1], unit)}{each}, drawn at random"

    def _sizes(self, held_out: int) -> tuple[int, int]:
        """The size of its smallest class, or of its whole support, and the size that it takes."""
        problem, sizes = self.record.problem, self.record.classes.values()
        size, ways = (min(sizes), problem.ways) if problem.is_balanced else (sum(sizes), 1)
        return size, size_to_hold_out(held_out, ways, size)


class _Conformal(Rule):
    """A threshold that a new input's score, by default its nonconformity, seldom passes."""

    flag = "--coverage"
    fallback: ClassVar[str]
    """What the answers are if the threshold is infinite."""

    @property
    def alpha(self) -> float:
        """The chance that it does."""
        return round(1 - self.level, 12)

    def scores(self) -> UnseenScores:
        """The scores that the threshold comes from."""
        if self.evidence.other_tasks and self.delta is None:
            return UnseenScores(*self.evidence.other_tasks)
        return self._unseen(lambda x: nonconformity(x.problem, x.outputs, x.targets))

    @cached_property
    def threshold(self) -> float:
        """The greatest score that is let through."""
        return self.scores().threshold(self.alpha, self.delta)

    def shortage(self) -> str:
        if np.isfinite(self.threshold):
            return ""
        scores = self.scores()
        needed = scores.needed(self.alpha, self.delta)
        if self.evidence.held_out is None:
            lack = f"The run has {counted(scores.size, 'calibration task')}, and it takes {needed}."
        else:
            unit = "example" if scores.groups is None else "group"
            lack = (
                f"It has {counted(scores.size, f'held-out {unit}')}, and needs {needed:,}. That "
                f"takes {self._support_for(needed)}."
            )
        asked = f"{self.flag} {self.level:g}" + (f" --delta {self.delta:g}" if self.delta else "")
        return f"There is too little to go on for {asked}, so {self.fallback}. {lack}"

    def _outcome(self, name: str, misses: np.ndarray, benefit: Any = None) -> Outcome:
        size = self.scores().size if self.delta is None else 0
        return Outcome(name, self.alpha, misses, benefit=benefit, averaged_over=size)

    def _unseen(self, values_of: Callable[[HeldOutScores], np.ndarray]) -> UnseenScores:
        """The scores that a function gives the held-out examples."""
        identical = not self.record.problem.is_balanced
        needed = UnseenScores(np.zeros(0), None, identical).needed(self.alpha, self.delta)
        held_out = self._held_out(needed)
        return UnseenScores(values_of(held_out), held_out.groups, identical)


class Sets(_Conformal):
    """`[inputs, classes]` booleans."""

    says = "at least {} of the sets hold the true class"
    caveat = "A set is empty if no class is likely."
    fallback = "every set holds all the classes"

    def decide(self, found: Outputs) -> np.ndarray:
        from scipy.special import log_softmax

        logits = found.outputs
        if self.evidence.other_tasks:  # The fits to those had no temperature.
            logits = logits * self.record.temperature
        return -log_softmax(logits, axis=1) <= self.threshold

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        sets = self.decide(found)
        misses, sizes = (
            ~sets[np.arange(len(sets)), targets] | (targets < 0),
            ("labels in a set", sets.sum(1)),
        )
        return self._outcome("Sets that miss the true class", misses, sizes)


class SetsForEachClass(Sets):
    """Each class has a threshold of its own, from its own held-out examples."""

    says = "for every class, at least {} of its inputs' sets hold it"

    @cached_property
    def threshold(self) -> Any:
        found = self._held_out(self.record.problem.ways * self._needed)
        values, thresholds = nonconformity(found.problem, found.outputs, found.targets), []
        for is_own in found.targets == np.arange(found.problem.ways)[:, None]:
            scores = UnseenScores(values[is_own], identical=True)
            if found.groups is not None:
                scores = UnseenScores(values, np.where(is_own, found.groups, -1))
            thresholds.append(scores.threshold(self.alpha, self._own_delta))
        return np.array(thresholds)

    def shortage(self) -> str:
        if not (names := [*itertools.compress(self.record.classes, np.isinf(self.threshold))]):
            return ""
        unit = "held-out group" if self.record.groups else "held-out example"
        return f"Every set holds {listed(names, 5)}: a class needs {counted(self._needed, unit)}."

    def statement(self) -> str:
        return f"{self.claim()} {self.shortage()}".strip()

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        outcome, is_known = super().outcome(found, targets), targets >= 0
        excess = np.bincount(targets[is_known], outcome.losses[is_known] - self.alpha)
        sizes = np.bincount(targets[is_known])
        worst = np.where(sizes, excess / np.sqrt(sizes.clip(min=1)), -np.inf).argmax()
        own = int(np.sum(self._held_out(0).targets == worst))
        return outcome._replace(
            name=f"Sets that miss {[*self.record.classes][worst]!r}, which fares worst",
            is_counted=targets == worst,
            averaged_over=own if self.delta is None else 0,
            worst_of=int(np.count_nonzero(sizes)),
        )

    @property
    def _own_delta(self) -> float | None:
        """The certificate is for all the classes at once."""
        return self.delta and self.delta / self.record.problem.ways

    @property
    def _needed(self) -> int:
        return UnseenScores(np.zeros(0), identical=True).needed(self.alpha, self._own_delta)


class Intervals(_Conformal):
    """`[inputs, 2]`, the lower and the upper ends in the units of the target."""

    says = "at least {} of the intervals hold the true value"
    fallback = "every interval is infinite"

    def decide(self, found: Outputs) -> np.ndarray:
        problem, reach = self.record.problem, np.outer(self._reach(found), (-1, 1))
        assert isinstance(problem, Regression)
        return problem.centre + problem.scale * (found.outputs[:, :1] + reach)

    def columns(self, found: Outputs) -> dict[str, list[str]]:
        lower, upper = self.decide(found).T
        return {"lower": _end_cells(lower, ROUND_FLOOR), "upper": _end_cells(upper, ROUND_CEILING)}

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        misses = np.abs(found.outputs[:, 0] - targets[:, 0]) > self._reach(found)
        widths = "width", np.diff(self.decide(found))[:, 0]
        return self._outcome("Intervals that miss the true value", misses, widths)

    def _reach(self, found: Outputs) -> np.ndarray:
        return self.threshold * Regression.spreads(found.outputs)


class TopK(Rule):
    """The most probable classes, as `[inputs, classes]` booleans. It promises nothing."""

    flag = "--top-k"

    def decide(self, found: Outputs) -> np.ndarray:
        return np.argsort(-found.outputs, stable=True).argsort() < self.level

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        misses = ~self.decide(found)[np.arange(len(targets)), targets] | (targets < 0)
        return Outcome(f"Not in the top {self.level}", None, misses)

    def statement(self) -> str:
        return f"Each set is the top {self.level}, and has no guarantee. --coverage gives one."


class Familiar(_Conformal):
    """`[inputs]` booleans: whether each is near enough to the mean of some class."""

    flag, column = "--turn-away", "familiar"
    says = "at most {} of the inputs that belong are turned away"
    caveat = "Nothing is promised of the others."
    fallback = "every input counts as familiar"

    @property
    def alpha(self) -> float:
        return self.level

    def scores(self) -> UnseenScores:
        return self._unseen(lambda held_out: self._means.held_out_distances)

    def decide(self, found: Outputs) -> np.ndarray:
        return self.threshold >= self._means.distances(found.features)

    def outcome(self, found: Outputs, targets: np.ndarray) -> Outcome:
        outcome = self._outcome("Turned away, though they belong", ~self.decide(found))
        return outcome._replace(is_counted=targets.ndim > 1 or targets >= 0)

    @property
    def _means(self) -> ClassMeans:
        if self.evidence.class_means is None:
            raise InputError("This classifier was saved without its classes' means. Adapt again.")
        return self.evidence.class_means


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


def _end_cells(ends: np.ndarray, rounding: str) -> list[str]:
    """To seven figures, but outward."""
    rounded = Context(prec=7, rounding=rounding).create_decimal_from_float
    return [f"{rounded(end):f}" if np.isfinite(end) else str(end) for end in ends.tolist()]


def _set_cells(classes: Mapping[str, int], outputs: np.ndarray, sets: np.ndarray) -> list[str]:
    """The likeliest name first, with bars between. A name with a bar in it is quoted, as in CSV."""
    names, cells = np.array(list(classes), object), []
    for order, is_in in zip(np.argsort(-outputs, stable=True), sets, strict=True):
        writer = csv.writer(cell := io.StringIO(), delimiter="|", lineterminator="")
        writer.writerow(names[order[is_in[order]]])
        cells.append(cell.getvalue())
    return cells
