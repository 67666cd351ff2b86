"""Measures a classifier on labelled inputs, and checks each of its guarantees on them."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from metalearn.claims import shown
from metalearn.classifiers.answers.conformal import Familiar, Sets
from metalearn.classifiers.answers.rule import Outcome, Rule
from metalearn.classifiers.evidence import Confusion, Evidence, Outputs
from metalearn.classifiers.folder import ClassifierRecord, write_files
from metalearn.classifiers.page import Tested, draw_pictures
from metalearn.data import Dataset
from metalearn.data.dataset import Coded, were_seen
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.records import json_bytes
from metalearn.text import counted, listed, write_csv

_VERDICTS = {
    "held": "It held",
    "too few to tell": "These are too few to tell",
    "within chance": "That is on average, and chance explains the difference",
    "exceeded": "It was exceeded",
}
_TAIL = 0.025


class ClassScore(NamedTuple):
    """How one class did. A share of nothing is 0.

    Attributes:
        precision: The share of the inputs that were taken for it that truly are.
        recall: The share of its inputs that were taken for it.
        f1: The harmonic mean of the two.
        examples: How many inputs it had.
    """

    precision: float
    recall: float
    f1: float
    examples: int


class Check(NamedTuple):
    """One guarantee, beside what was measured.

    Attributes:
        name: What is bounded, in words.
        measured: Its value here, with classes or groups counting as they do in the guarantee. It is
            None if nothing was answered.
        promised: The most that it should be, or None if nothing is promised.
        verdict: `held` or `exceeded`, if the `interval` lies on one side of that, and otherwise
            `too few to tell`. `within chance` is for a promise on average, from which one
            classifier may differ. It is None if there is nothing to compare.
        benefit: What was had in return, such as the share answered, by its name.
        words: All of that, in one line.
        interval: Where the true value lies, with 95% confidence.
    """

    name: str
    measured: float | None
    promised: float | None
    verdict: str | None
    benefit: dict[str, float]
    words: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """What `Classifier.score` measured. `str` gives it in words.

    Attributes:
        examples: How many inputs were scored.
        accuracy: The share of them that were right, which a blank one never is. It is None for a
            regression.
        mean_squared_error: A regression's, on the inputs that aren't blank, or None.
        classes: Each class's precision, recall and F1, by its name.
        coverage: The share of each class's inputs whose set holds it, if sets were checked.
        confused: Each true class, predicted class and count of a mistake, from the commonest down.
        checks: Each guarantee, and whether it held.
        notes: Sentences on anything that qualifies these figures.
    """

    examples: int
    accuracy: float | None = None
    mean_squared_error: float | None = None
    classes: dict[str, ClassScore] = field(default_factory=dict)
    coverage: dict[str, float] = field(default_factory=dict)
    confused: list[tuple[str, str, int]] = field(default_factory=list)
    checks: list[Check]
    notes: list[str]
    _confusion: Confusion | None = field(default=None, repr=False)
    _pictures: Callable[[], dict[str, bytes]] = field(default=dict, repr=False)

    def __str__(self) -> str:
        return self._in_words(every=False)

    def details(self) -> str:
        """The same as `str`, but with a line for every class, however many there are."""
        return self._in_words(every=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new folder: `scores.json` and, for classes, `classes.csv` and pictures."""
        entries = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        entries["classes"] = {name: x._asdict() for name, x in self.classes.items()}
        entries["checks"] = [check._asdict() for check in self.checks]
        files = {"scores.json": json_bytes(entries), **self._pictures()}
        if self.classes:
            rows = [(x, *(f"{y:.4f}" for y in z[:3]), str(z[3])) for x, z in self.classes.items()]
            write_csv(table := io.StringIO(), [("class", *ClassScore._fields), *rows])
            files["classes.csv"] = table.getvalue().encode()
        write_files(path, files)

    def _in_words(self, *, every: bool) -> str:
        on = f"on {counted(self.examples, 'example')}"
        if self._confusion is None:
            lines = [f"Mean squared error: {self.mean_squared_error:.4g}, {on}."]
        else:
            scores = self.classes.values()
            merits = np.array([x.f1 if x.examples else np.nan for x in scores])
            rows = [
                f"precision {x.precision:.2f}  recall {x.recall:.2f}  F1 {x.f1:.2f}  "
                f"of {x.examples}"
                + (f"  coverage {self.coverage[name]:.2f}" if name in self.coverage else "")
                for name, x in self.classes.items()
            ]
            lines = [f"Accuracy: {self.accuracy:.1%}, {on}. Mean F1: {np.nanmean(merits):.3f}.", ""]
            lines += self._confusion.listed(merits, rows, every=every)
            lines += self._confusion.most_confused()
        if self.checks:
            lines += ["", "Guarantees:", *(f"  {check.words}" for check in self.checks)]
        return "\n".join([*lines, "", *self.notes]).strip()


def relabelled(data: Dataset, record: ClassifierRecord) -> Dataset:
    """The data, with the classifier's classes. One that it doesn't know has the label −1."""
    if not record.problem.has_classes:
        return data
    labels, names = Coded(data.labels, data.class_names).renamed(list(record.classes))
    if (labels < 0).all():
        raise InputError(
            f"{data.name} has the classes {listed(data.class_names, 3)}, and the classifier has "
            f"{listed(names, 3)}. Give labels with the same names."
        )
    notes = []
    if unknown := [name for name in data.class_names if name not in record.classes]:
        notes.append(
            f"Left out: {counted(int((labels < 0).sum()), 'input')} of classes that it doesn't "
            f"know ({listed(unknown, 3)})."
        )
        if not record.problem.is_balanced:
            notes[0] += " The guarantees count them as mistakes."
    lacking = [name for name in names if name not in data.class_names]
    if lacking and record.problem.is_balanced:
        notes.append(
            f"Its guarantees are for all its classes, and these lack {listed(lacking, 3)}."
        )
    return replace(data, labels=labels, class_names=names, notes=tuple(notes))


def scorecard(
    record: ClassifierRecord,
    evidence: Evidence,
    rules: Sequence[Rule],
    examples: Dataset,
    embedded: Dataset,
    found: Outputs,
) -> Scorecard:
    """From data that was `relabelled`, and what the classifier made of all of it."""
    problem, is_known = record.problem, embedded.labels >= 0
    rows, notes = np.flatnonzero(is_known), list(embedded.notes) if problem.has_classes else []
    if found.is_blank[rows].all():
        raise InputError(f"{examples.name} has nothing to go by in any row. Check its columns.")
    if count := found.is_blank[rows].sum():
        fate = "count as mistakes" if problem.has_classes else "are left out of the error"
        notes.append(f"It has no answer for {counted(count, 'input')}. Blank ones {fate}.")
    for rule in rules:
        if isinstance(rule, Familiar) and not is_known.all():
            notes[0] += f" It turned away {1 - rule.decide(found)[~is_known].mean():.1%} of those."
    if count := were_seen(embedded, evidence.seen).sum():
        notes.append(f"Its own examples include {count:,} of these, which flatters it.")
    notes += filter(None, (rule.shortage() for rule in rules))
    targets = problem.targets(embedded)
    with reporting_precision():
        losses = np.asarray(problem.loss(*map(jnp.asarray, (found.outputs, targets))), np.float64)
    outcomes = _default_outcome(record, losses, found.is_blank)
    outcomes += [rule.outcome(found, targets) for rule in rules]

    # Each row counts as it does in the promises.
    groups = None if embedded.groups is None else np.unique_inverse(embedded.groups)[1]
    counts, present = is_known if problem.is_balanced else np.ones(len(targets), bool), 1.0
    units = np.zeros(len(targets), int)
    if record.groups and groups is not None:
        units = groups
    elif record.groups:
        outcomes = [outcome._replace(promised=None) for outcome in outcomes]
    elif problem.is_balanced:
        units, present = targets + 1, len(np.unique(targets[rows])) / problem.ways
    weights = counts / np.bincount(units, counts).clip(min=1)[units]
    checks = [_check(outcome, weights, groups, present) for outcome in outcomes]
    if checks:
        notes += _on_the_guarantees(record, has_groups=groups is not None)
    card = partial(Scorecard, examples=len(rows), checks=checks, notes=notes)
    if not problem.has_classes:
        answered = losses[~found.is_blank]
        return card(examples=len(answered), mean_squared_error=float(answered.mean()))
    tested = Tested.of(examples, rows, found.outputs[rows], found.is_blank[rows], shows=True)
    assert tested is not None
    confusion = tested.confusion()
    names, (right, true, taken) = confusion.names, confusion.totals()
    shares = right / np.maximum([taken, true, (taken + true) / 2], 0.5)
    scores = map(ClassScore, *shares.tolist(), true.tolist())
    coverage = {}
    for rule in rules:
        if isinstance(rule, Sets):
            held = np.bincount(targets[rows], rule.decide(found)[rows, targets[rows]])
            coverage = {names[x]: float(held[x] / true[x]) for x in range(len(names)) if true[x]}
    return card(
        coverage=coverage,
        accuracy=float(right.sum() / len(rows)),
        classes=dict(zip(names, scores, strict=True)),
        confused=[(names[x], names[y], count) for x, y, count in confusion.pairs()],
        _confusion=confusion,
        _pictures=partial(draw_pictures, tested, "labelled examples"),
    )


def _on_the_guarantees(record: ClassifierRecord, *, has_groups: bool) -> list[str]:
    notes = []
    if record.groups or record.problem.is_balanced:
        unit = "group" if record.groups else "class"
        notes.append(f"In the guarantees each {unit} counts equally, however many inputs it has.")
    if record.groups and not has_groups:
        notes.append("They are for groups, and these rows are in none. Give --group-column.")
    if record.guarantee.kind == "forecast":
        notes.append(
            "They are forecasts, which hold on average over tasks. One task may miss them."
        )
    return notes


def _default_outcome(
    record: ClassifierRecord, losses: np.ndarray, is_blank: np.ndarray
) -> list[Outcome]:
    problem, claim = record.problem, record.guarantee
    if claim.kind == "none":
        return []
    name = f"{problem.error_name}, beside its forecast"
    if claim.kind == "certificate":
        name, losses = problem.bounded_name().rstrip(","), np.minimum(losses, problem.limit())
    is_bounded = problem.has_classes or claim.kind == "certificate"
    losses = np.where(is_blank, problem.limit() if is_bounded else 0, losses)
    is_counted = is_bounded | ~is_blank
    return [Outcome(name.capitalize(), claim.value, losses, is_counted, unit=claim.unit)]


def _check(
    outcome: Outcome, weights: np.ndarray, groups: np.ndarray | None, present: float = 1.0
) -> Check:
    """The rows are of the `present` share of the classes that count. Of others nothing is known."""
    benefit, mean, verdict, interval, words = {}, None, None, None, "nothing was answered"
    written = "{:.1%}".format if outcome.unit == "level" else partial(shown, unit=outcome.unit)
    if outcome.benefit and np.isfinite(outcome.benefit[1]).all():
        benefit[outcome.benefit[0]] = float(np.average(outcome.benefit[1], weights=weights))
    if (rows := (weights > 0) & outcome.is_counted).any():
        losses, shares = outcome.losses[rows].astype(float), weights[rows] / weights[rows].sum()
        mean, tail = float(shares @ losses), _TAIL / (outcome.worst_of or 1)
        low, high = _interval(losses, shares, None if groups is None else groups[rows], tail)
        if not outcome.worst_of:
            low, high = present * low, present * high + (1 - present)
        words = written(round(mean, 12))
        if np.isfinite(high):
            interval, words = (low, high), f"{words} ({written(low)} to {written(high)})"
        if outcome.promised is not None:
            verdict = _verdict(outcome, mean, low, high, tail)
            words += f", promised at most {written(outcome.promised)}. {_VERDICTS[verdict]}"
    more = (f" {x.capitalize()}: {amount:.3g}." for x, amount in benefit.items())
    words = f"{outcome.name}: {words}.{''.join(more)}"
    return Check(outcome.name, mean, outcome.promised, verdict, benefit, words, interval)


def _verdict(outcome: Outcome, mean: float, low: float, high: float, tail: float) -> str:
    from scipy.special import betainccinv

    limit = promised = outcome.promised or 0.0
    if size := outcome.averaged_over:  # A threshold from so many examples has this Beta's rate.
        limit = betainccinv(size * promised, size * (1 - promised), tail)
    if high <= promised:
        return "held"
    if low > limit:
        return "exceeded"
    is_above = low > promised or (mean > promised and high <= limit)
    return "within chance" if is_above else "too few to tell"


def _interval(
    losses: np.ndarray, shares: np.ndarray, groups: np.ndarray | None, tail: float
) -> tuple[float, float]:
    """Student's or, for mistakes, Clopper and Pearson's.

    Rows that count equally are pooled, and the pools' margins add in quadrature. So a class of one
    row widens it upward, but can't hide the mistakes of the others.
    """
    from scipy.special import betainccinv, betaincinv, stdtrit

    mean = float(shares @ losses)
    units = np.arange(len(losses)) if groups is None else np.unique_inverse(groups)[1]
    if not np.isin(losses, (0, 1)).all():
        if (count := units.max() + 1) < 2:
            return 0.0, np.inf
        error = np.linalg.norm(np.bincount(units, shares * (losses - mean)))
        reach = float(stdtrit(count - 1, 1 - tail) * error * np.sqrt(count / (count - 1)))
        return max(mean - reach, 0.0), mean + reach
    pools = np.unique_inverse(shares)[1] if groups is None else np.zeros_like(units)
    sizes = np.bincount(pools, shares)
    counts, rates = np.bincount(pools), np.bincount(pools, shares * losses) / sizes
    if groups is not None:  # At worst, a group's rows are all right or all wrong.
        counts = 1 / np.square(np.bincount(units, shares)).sum(keepdims=True)
    wrong, right = counts * rates, counts * (1 - rates)
    below = np.where(wrong > 1e-9, rates - betaincinv(wrong, right + 1, tail), 0)
    above = np.where(right > 1e-9, betainccinv(wrong + 1, right, tail) - rates, 0)
    low, high = mean - np.linalg.norm(sizes * below), mean + np.linalg.norm(sizes * above)
    return max(float(low), 0.0), min(float(high), 1.0)
