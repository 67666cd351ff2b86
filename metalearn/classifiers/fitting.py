"""Splits a user's examples, and gives their fit a certificate or a forecast if it can have one."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import jax
import msgspec
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.classifiers.calibration import Fit, OutOfFold, ranks_of
from metalearn.classifiers.classifier import Classifier
from metalearn.classifiers.decisions import default_decision
from metalearn.classifiers.evidence import ClassMeans, Confidences, Evidence, OtherTasks
from metalearn.classifiers.extent import Extent
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.guarantees import Forecasted, Gibbs, HeldOut, NoGuarantee
from metalearn.classifiers.learning import Lesson, finite
from metalearn.classifiers.names import Names
from metalearn.classifiers.networks import Network
from metalearn.classifiers.pictures import draw_pictures
from metalearn.classifiers.predictor import Predictor
from metalearn.classifiers.report_page import Tested, report_page
from metalearn.classifiers.starting_point import StartingPoint, Support
from metalearn.compiling import UNOPTIMISED
from metalearn.data import Dataset
from metalearn.data.dataset import class_sizes, example_fingerprints
from metalearn.evaluation import Certificate, CertificateOptions, NoCertificateError
from metalearn.evaluation.assumptions import check_certifiable
from metalearn.evaluation.holdout import HeldOutScores, held_out_mask
from metalearn.evaluation.independence import IN_TIME_ORDER, check_new
from metalearn.evaluation.posterior import has_random_trunk
from metalearn.evaluation.problems import HoldoutShape
from metalearn.tasks import Examples, PyTree
from metalearn.text import counted
from metalearn.training.progress import progress
from metalearn.web_page import REPORT

Forecaster = Callable[[Array, Examples], tuple[Forecasted, OtherTasks]]
"""From a key and the encoded examples to the forecast for the fit to all of them."""

_GOOD_NAMES = 0.9
"""With one example a class, names that get this share right are kept alone, and certified."""
_UNCALIBRATED = ("There are too few examples to calibrate its probabilities.",)
_NAMES_ALONE = "It goes by the classes' names alone, so the examples could test it."


def fit_classifier(
    start: StartingPoint,
    support: Support,
    options: CertificateOptions,
    *,
    seed: int = 0,
    certify: bool = True,
    forecaster: Forecaster | None = None,
    show_examples: bool = False,
) -> Classifier:
    """Holds some examples out for a certificate. If it can't, or has a forecaster, it fits all."""
    if not show_examples:
        places = _places(support.listed)
        support = Support(*(replace(examples, files=places) for examples in support))
    with jax.enable_x64(False):  # A classifier is the same whether or not JAX_ENABLE_X64 is set.
        lesson = Lesson(start, support, seed)
        if forecaster:
            weighted = lesson.examples.replace(balanced=start.problem.is_balanced)
            reason = "All the examples were fitted, for a forecast."
            return _fitted_to_all(lesson, reason, *forecaster(lesson.key, weighted))
        if not certify:
            return _fitted_to_all(lesson, "None was asked for.")
        if support.embedded.groups is None and (
            start.in_order or support.embedded.order is not None
        ):
            return _fitted_to_all(lesson, IN_TIME_ORDER)
        try:
            is_one_shot, shape = _has_good_names_at_one_shot(lesson), None
            if not is_one_shot:
                shape = start.problem.holdout_shape(lesson.key, start.learner, lesson.examples)
            by_chance = start.encoder.repeats_by_chance
            repeats = check_new(support.embedded, start.seen(), by_chance=by_chance)
        except NoCertificateError as refusal:
            return _fitted_to_all(lesson, str(refusal))
        caveat = " ".join(filter(None, [*support.listed.doubts, repeats, start.caveat]))
        if shape is None:
            every = np.arange(start.problem.ways)
            found, scores = _tested(lesson, _by_names(lesson, every), every, options.delta, caveat)
            return _with_page(found, Tested(support.listed, every, scores.outputs, show_examples))
        return _certified(lesson, shape, options, caveat, show_examples)


def _places(examples: Dataset) -> tuple[str, ...]:
    """Names by which a user can find each example, and that tell nobody else what it is."""
    if examples.row_numbers is not None:
        return tuple(f"row {row}" for row in examples.row_numbers)
    if not examples.files:
        return tuple(f"row {row}" for row in range(len(examples.labels)))
    counts = defaultdict[int, Any](lambda: itertools.count(1))
    names = examples.class_names
    return tuple(f"number {next(counts[x])} of {names[x]!r}" for x in examples.labels.tolist())


def names_classifier(start: StartingPoint, classes: Sequence[str], names: Names) -> Classifier:
    """The classifier of some classes' names, with no example."""
    fit = Fit(names.alone, np.zeros(len(classes)), notes=("It goes by the classes' names alone.",))
    none = NoGuarantee(reason="There were no examples to test it on. Give some with --support.")
    record = _record(
        start, dict.fromkeys(classes, 0), 0, network := _network(start, fit), fit, none
    )
    return _with_page(Classifier(record, network, Evidence(), dict))


def _fitted_to_all(
    lesson: Lesson,
    reason: str,
    forecast: Forecasted | None = None,
    others: OtherTasks | None = None,
) -> Classifier:
    """The `reason` says why it has no certificate."""
    lesson, fit = lesson.learned(lesson.key, np.arange(len(lesson.examples.mask)))
    start, embedded, none = lesson.start, lesson.support.embedded, NoGuarantee(reason=reason)
    network = _network(start, fit)
    record = _record(
        start, class_sizes(embedded), lesson.seed, network, fit, forecast or none, none
    )
    return _with_page(Classifier(record, network, _evidence(lesson, other_tasks=others), dict))


def _certified(
    lesson: Lesson,
    shape: HoldoutShape,
    options: CertificateOptions,
    caveat: str,
    show_examples: bool,
) -> Classifier:
    """The fit to some of the examples, with the certificates that the others give it."""
    holding_key, fit_key = lesson.keys[:2]
    labels = lesson.examples.replace(inputs=None, codes=None)
    if shape.balanced and not shape.groups:  # As in `held_out_mask`, with the folds' program.
        is_held_out = ranks_of(holding_key, labels) <= shape.held_out // labels.num_classes
    else:
        is_held_out = np.asarray(_held_out_mask(shape, holding_key, labels))
    held_out, fitted = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
    lesson, fit = lesson.learned(fit_key, fitted)
    tested, share = held_out, 1.0
    if _may_go_by_names(lesson):
        # Either may be kept, so each has half of δ. The held-out examples don't choose.
        share, alone = 0.5, _by_names(lesson, fitted)
        if _error(alone.out_of_fold) <= _error(fit.out_of_fold):
            ranks = ranks_of(holding_key, labels)
            fit, tested = alone, np.flatnonzero(ranks <= np.bincount(labels.targets).min())
    try:
        posterior, gibbs = _pac_bayes(lesson, options, caveat)
    except NoCertificateError as refusal:
        posterior, gibbs = {}, NoGuarantee(reason=str(refusal))
    found, scores = _tested(lesson, fit, tested, options.delta, caveat, share, posterior)
    record = msgspec.structs.replace(found._record, gibbs_guarantee=gibbs)
    shown = Tested(lesson.support.listed, tested, scores.outputs, show_examples)
    if tested is not held_out:
        scores = _scores(lesson, found._network, fit, held_out)
    evidence = _evidence_for_answers(lesson, found._network, fit, scores, is_held_out)
    return _with_page(replace(found, _record=record, _evidence=evidence), shown)


def _with_page(found: Classifier, tested: Tested | None = None) -> Classifier:
    """The same classifier, which writes its `report.html` when it is saved."""
    record = found._record
    examples = counted(sum(record.classes.values()), "example")
    has_classes = record.problem.has_classes
    what = f"A classifier of {len(record.classes):,} classes" if has_classes else "A regression"

    def files() -> dict[str, bytes]:
        # The lists of classes are indented under a colon, and the page has tables for them.
        summary = [x for x in str(found).split("\n") if not (x[:2] == "  " or x[-1:] == ":")]
        words = summary, found.details().split("\n")
        title, shown, pictures = f"{what}, from {examples}", tested if has_classes else None, {}
        if shown:
            noun = "held-out examples"
            pictures = draw_pictures(*shown[:3], noun, show_examples=shown.shows_examples)
        return pictures | {REPORT: report_page(title, *words, shown, pictures)}

    return replace(found, _pictures=files)


def _evidence(lesson: Lesson, **more: Any) -> Evidence:
    embedded = lesson.support.embedded
    return Evidence(extent=Extent.of(embedded.inputs), seen=example_fingerprints(embedded), **more)


def _evidence_for_answers(
    lesson: Lesson, network: Network, fit: Fit, scores: HeldOutScores, is_held_out: np.ndarray
) -> Evidence:
    """With all that a guarantee for each answer needs."""
    embedded, found = lesson.support.embedded, fit.out_of_fold
    features = embedded.inputs
    if features.ndim != 2:  # As in `Outputs.features`.
        features = _scores(lesson, network, fit, np.arange(len(features))).outputs
    held_out = lesson.support.listed.take(is_held_out)
    return _evidence(
        lesson,
        held_out=scores,
        held_out_known=lesson.start.encoder.known_shares(held_out),
        out_of_fold=found and Confidences.of(found.logits / fit.temperature, found.targets),
        class_means=ClassMeans.of(
            features[~is_held_out], embedded.labels[~is_held_out], features[is_held_out]
        ),
    )


def _tested(
    lesson: Lesson,
    fit: Fit,
    rows: np.ndarray,
    delta: float,
    caveat: str,
    share: float = 1.0,
    posterior: PyTree = None,
) -> tuple[Classifier, HeldOutScores]:
    """A fit with the certificate that some rows give it for a `share` of δ, and their scores."""
    start, embedded = lesson.start, lesson.support.embedded
    network, classes = _network(start, fit, **posterior or {}), class_sizes(embedded)
    scores, decision = _scores(lesson, network, fit, rows), default_decision(start.problem, classes)
    guarantee = decision.certify(scores, share * delta, caveat)
    words = (
        "the class whose name is nearest" if _NAMES_ALONE in fit.notes else start.problem.predictor
    )
    certificate = replace(guarantee.certificate, delta=delta, predictor=words)
    guarantee = msgspec.structs.replace(guarantee, certificate=certificate)
    record = _record(start, classes, lesson.seed, network, fit, guarantee)
    return Classifier(record, network, _evidence(lesson), dict), scores


def _scores(lesson: Lesson, network: Network, fit: Fit, rows: np.ndarray) -> HeldOutScores:
    """Examples are scored by the very code that `predict` runs."""
    examples, offsets = lesson.examples, fit.offsets.tolist()
    predictor = Predictor(network.learner, network.weights, offsets, temperature=fit.temperature)
    outputs = finite(predictor.outputs(lesson.support.embedded.inputs[rows]))
    groups = None if examples.groups is None else examples.groups[rows]
    return HeldOutScores(outputs, examples.targets[rows], lesson.start.problem, groups)


def _has_good_names_at_one_shot(lesson: Lesson) -> bool:
    rows, tuning = np.arange(len(lesson.examples.mask)), lesson.start.tuning
    if len(rows) > lesson.start.problem.ways or lesson.examples.groups is not None:
        return False
    if not (lesson.names and tuning and not tuning.fine_tune):
        return False
    return _error(_by_names(lesson, rows).out_of_fold) <= 1 - _GOOD_NAMES + 1e-9


def _may_go_by_names(lesson: Lesson) -> bool:
    """Among texts a name is only one more example, so names alone are never the better."""
    names, tuning = lesson.names, lesson.start.tuning
    is_frozen = tuning is not None and not tuning.fine_tune
    return bool(names and not names.are_examples and is_frozen and lesson.examples.groups is None)


def _by_names(lesson: Lesson, rows: np.ndarray) -> Fit:
    """The names alone. The rows only set the temperature, which changes no label."""
    assert lesson.names is not None
    logits = np.asarray(lesson.examples.inputs)[rows] @ lesson.names.weights.T
    found = OutOfFold.of(logits, np.asarray(lesson.examples.targets)[rows], balanced=True)
    offsets = np.zeros(lesson.start.problem.ways)
    return Fit(lesson.names.alone, offsets, found.calibrated()[0], found, (_NAMES_ALONE,))


def _error(found: OutOfFold | None) -> float:
    """With nothing to cross-validate, only names that are nearly always right are preferred."""
    if found is None:
        return 1 - _GOOD_NAMES
    return float(np.average(found.logits.argmax(1) != found.targets, weights=found.weights))


def _pac_bayes(
    lesson: Lesson, options: CertificateOptions, caveat: str
) -> tuple[PyTree, Gibbs | NoGuarantee]:
    """The certified posterior, and its certificate."""
    start = lesson.start
    if not start.problem.is_balanced:
        raise NoCertificateError(
            "The PAC-Bayes certificate is for the class-balanced error, and not for natural tasks."
        )
    learner = check_certifiable(start.learner, start.state, lesson.examples, options)
    with progress("certificate", 0, 1):
        examples = jax.device_put(lesson.examples)
        found = evaluation.certify(lesson.key, learner, start.state, examples, options)
    return {"posterior": jax.device_get(found.posterior)}, Gibbs(
        certificate=Certificate(**{x.name: getattr(found, x.name) for x in fields(Certificate)}),
        caveat=caveat,
        kl=found.kl,
        num_samples=int(found.certified.sum()),
        exact_head=not has_random_trunk(learner, options),
    )


def _network(start: StartingPoint, fit: Fit, **more: PyTree) -> Network:
    weights = {"frozen": start.frozen.trunk, "adapted": fit.adapted, **more}
    network = Network(start.description, start.learner, weights, start.own_code)
    return network.standing_alone(start.problem.ways)


def _record(
    start: StartingPoint,
    classes: dict[str, int],
    seed: int,
    network: Network,
    fit: Fit,
    guarantee: HeldOut | Forecasted | NoGuarantee,
    gibbs: Any = None,
) -> ClassifierRecord:
    return ClassifierRecord(
        classes=classes,
        problem=start.problem,
        encoder=start.encoder,
        columns=start.columns,
        schema=dict(start.schema),
        network=network.description,
        offsets=tuple(fit.offsets.tolist()),
        seed=seed,
        guarantee=guarantee,
        gibbs_guarantee=gibbs or NoGuarantee(reason="Names alone have no posterior."),
        temperature=fit.temperature,
        penalty=fit.penalty,
        notes=fit.notes + _UNCALIBRATED * (start.problem.has_classes and not fit.out_of_fold),
    )


_held_out_mask = jax.jit(held_out_mask, static_argnums=0, compiler_options=UNOPTIMISED)
