"""Measures a classifier on labelled inputs, and checks each of its guarantees on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np

from metalearn.classifiers.confusion import Confusion
from metalearn.classifiers.decisions.chosen import ChosenDecision, Outcome
from metalearn.classifiers.decisions.familiar import Familiar
from metalearn.classifiers.evidence import Evidence, Outputs
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.guarantees import Certified, Forecasted, HeldOut
from metalearn.classifiers.pictures import draw_pictures
from metalearn.classifiers.scorecard import Check, ClassScore, Scorecard
from metalearn.classifiers.starting_point import Support
from metalearn.data import Dataset
from metalearn.data.dataset import example_fingerprints
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.text import counted, listed

_VERDICTS = {
    "held": "It held",
    "within chance": "It was exceeded, by no more than chance explains",
    "exceeded": "It was exceeded",
}


def relabelled(data: Dataset, record: ClassifierRecord) -> Dataset:
    """The data, with the classifier's classes. One that it doesn't know has the label −1."""
    if not record.problem.has_classes:
        return data
    places = {name: place for place, name in enumerate(record.classes)}
    labels = np.array([places.get(name, -1) for name in data.class_names])[data.labels]
    if (labels < 0).all():
        raise InputError(
            f"{data.name} has the classes {listed(data.class_names, 3)}, and the classifier has "
            f"{listed(places, 3)}. Give labels with the same names."
        )
    notes = []
    if unknown := [name for name in data.class_names if name not in places]:
        notes.append(
            f"Left out: {counted(int((labels < 0).sum()), 'input')} of classes that it doesn't "
            f"know ({listed(unknown, 3)})."
        )
    if lacking := [name for name in places if name not in data.class_names]:
        notes.append(
            f"Its guarantees are for all its classes, and these lack {listed(lacking, 3)}."
        )
    return replace(data, labels=labels, class_names=tuple(places), notes=tuple(notes))


def scorecard(
    record: ClassifierRecord,
    evidence: Evidence,
    decisions: Sequence[ChosenDecision],
    data: Support,
    found: Outputs,
) -> Scorecard:
    """From data that was `relabelled`, and what the classifier made of all of it."""
    problem, embedded = record.problem, data.embedded
    rows, notes = np.flatnonzero(embedded.labels >= 0), list(embedded.notes * problem.has_classes)
    for decision in decisions if len(rows) < len(embedded.labels) else ():
        if isinstance(decision, Familiar):
            caught = 1 - decision.decide(found)[embedded.labels < 0].mean()
            notes[0] += f" It turned away {caught:.1%} of those."
    if count := _count_seen(evidence, embedded):
        notes.append(f"Its own examples include {count:,} of these, which flatters it.")
    notes += filter(None, (decision.shortage() for decision in decisions))
    found = found.take(rows)
    targets = problem.targets(embedded)[rows]
    with reporting_precision():
        losses = np.asarray(problem.loss(*map(jnp.asarray, (found.outputs, targets))), np.float64)
    outcomes = [*_default_outcome(record, losses), *(x.outcome(found, targets) for x in decisions)]
    groups = None if embedded.groups is None else np.unique_inverse(embedded.groups[rows])[1]
    equal = targets if groups is None and problem.is_balanced else groups
    weights = np.ones(len(rows)) if equal is None else 1 / np.bincount(equal)[equal]
    checks = [_check(outcome, weights, groups) for outcome in outcomes]
    notes += _on_the_guarantees(record, has_groups=groups is not None) * bool(checks)
    card = partial(Scorecard, examples=len(rows), checks=checks, notes=notes)
    if not problem.has_classes:
        return card(mean_squared_error=float(losses.mean()))
    confusion = Confusion.of(record.classes, targets, found.outputs.argmax(1))
    names, (right, true, taken) = confusion.names, confusion.totals()
    shares = right / np.maximum([taken, true, (taken + true) / 2], 0.5)
    scores = map(ClassScore, *shares.tolist(), true.tolist())
    return card(
        accuracy=float(right.sum() / len(rows)),
        classes=dict(zip(names, scores, strict=True)),
        confused=[(names[x], names[y], count) for x, y, count in confusion.pairs()],
        _confusion=confusion,
        _pictures=partial(
            draw_pictures, data.listed, rows, found.outputs, "labelled examples", show_examples=True
        ),
    )


def _count_seen(evidence: Evidence, data: Dataset) -> int:
    if evidence.seen is None:
        return 0
    return int(np.isin(example_fingerprints(data), evidence.seen).sum())


def _on_the_guarantees(record: ClassifierRecord, *, has_groups: bool) -> list[str]:
    guarantee, notes = record.guarantee, []
    if has_groups or record.problem.is_balanced:
        unit = "group" if has_groups else "class"
        notes.append(f"In the guarantees each {unit} counts equally, however many inputs it has.")
    if isinstance(guarantee, HeldOut) and guarantee.groups and not has_groups:
        notes.append("They are for groups, and these rows are in none. Give --group-column.")
    if isinstance(guarantee, Forecasted):
        notes.append(
            "They are forecasts, which hold on average over tasks. One task may miss them."
        )
    return notes


def _default_outcome(record: ClassifierRecord, losses: np.ndarray) -> list[Outcome]:
    problem, guarantee = record.problem, record.guarantee
    if isinstance(guarantee, Forecasted):
        name = f"{problem.error_name.capitalize()}, beside its forecast"
        return [Outcome(name, guarantee.bound, losses, shown=problem.shown)]
    if isinstance(guarantee, Certified):
        name, capped = problem.bounded_name().rstrip(","), np.minimum(losses, problem.limit())
        return [
            Outcome(name.capitalize(), guarantee.certificate.bound, capped, shown=problem.shown)
        ]
    return []


def _check(outcome: Outcome, weights: np.ndarray, groups: np.ndarray | None) -> Check:
    benefit, mean, verdict, words = {}, None, None, "nothing was answered"
    if outcome.benefit and np.isfinite(outcome.benefit[1]).all():
        benefit[outcome.benefit[0]] = float(np.average(outcome.benefit[1], weights=weights))
    if (weights := weights * outcome.is_counted).any():
        mean = float(np.average(outcome.losses, weights=weights))
        words = outcome.shown(round(mean, 12))
    if mean is not None and outcome.promised is not None:
        excess = mean - outcome.promised
        verdict = "exceeded" if _chance(outcome, mean, weights, groups) < 0.05 else "within chance"
        verdict = "held" if excess <= 1e-12 else verdict
        words += f", promised at most {outcome.shown(outcome.promised)}. {_VERDICTS[verdict]}"
    more = (f" {x.capitalize()}: {amount:.3g}." for x, amount in benefit.items())
    words = f"{outcome.name}: {words}.{''.join(more)}"
    return Check(outcome.name, mean, outcome.promised, verdict, benefit, words)


def _chance(outcome: Outcome, mean: float, weights: np.ndarray, groups: np.ndarray | None) -> float:
    """How likely a mean this high would be, if the promise were only just kept."""
    from scipy import stats

    assert outcome.promised is not None
    units = np.arange(len(weights)) if groups is None else groups
    shares, promised = weights / weights.sum(), outcome.promised
    if not (np.isin(outcome.losses, (0, 1)).all() and promised < 1):
        spread = np.linalg.norm(np.bincount(units, shares * (outcome.losses - mean)))
        return float(stats.norm.sf(mean - promised, scale=max(spread, 1e-300)))
    count = round(1 / np.square(np.bincount(units, shares)).sum())
    if size := outcome.averaged_over:
        shape = size * promised, size * (1 - promised)
        return float(stats.betabinom.sf(round(mean * count) - 1, count, *shape))
    return float(stats.binom.sf(round(mean * count) - 1, count, promised))
