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
from metalearn.classifiers.guarantees import Certified, Forecasted
from metalearn.classifiers.pictures import draw_pictures
from metalearn.classifiers.scorecard import Check, ClassScore, Scorecard
from metalearn.classifiers.starting_point import Support
from metalearn.data import Dataset
from metalearn.data.dataset import example_fingerprints
from metalearn.errors import InputError
from metalearn.evaluation.certificate import reporting_precision
from metalearn.text import counted, listed

_ONE_SIDED_95 = 1.645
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
    if count := _count_seen(record, evidence, embedded):
        notes.append(f"Its own examples include {count:,} of these, which flatters it.")
    notes += filter(None, (decision.shortage() for decision in decisions))
    found = Outputs([], found.outputs[rows], found.rows[rows])
    targets = problem.targets(embedded)[rows]
    with reporting_precision():
        losses = np.asarray(problem.loss(*map(jnp.asarray, (found.outputs, targets))), np.float64)
    outcomes = [*_default_outcome(record, losses), *(x.outcome(found, targets) for x in decisions)]
    groups = None if embedded.groups is None else np.unique_inverse(embedded.groups[rows])[1]
    equal = targets if groups is None and problem.is_balanced else groups
    weights = np.ones(len(rows)) if equal is None else 1 / np.bincount(equal)[equal]
    checks = [_check(outcome, weights, groups) for outcome in outcomes]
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
        _pictures=partial(draw_pictures, data.listed, rows, found.outputs, "labelled examples"),
    )


def _count_seen(record: ClassifierRecord, evidence: Evidence, data: Dataset) -> int:
    if evidence.seen is None or record.encoder.repeats_by_chance:
        return 0
    return int(np.isin(example_fingerprints(data), evidence.seen).sum())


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
        parts = weights * (outcome.losses - mean) / weights.sum()
        variance = np.square(parts if groups is None else np.bincount(groups, parts)).sum()
        excess, chance = mean - outcome.promised, np.sqrt(variance + outcome.variance)
        verdict = "within chance" if excess <= _ONE_SIDED_95 * chance else "exceeded"
        verdict = "held" if excess <= 1e-12 else verdict
        words += f", promised at most {outcome.shown(outcome.promised)}. {_VERDICTS[verdict]}"
    more = (f" {x.capitalize()}: {amount:.3g}." for x, amount in benefit.items())
    words = f"{outcome.name}: {words}.{''.join(more)}"
    return Check(outcome.name, mean, outcome.promised, verdict, benefit, words)
