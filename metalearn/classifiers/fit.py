"""The work of `adapt`, in one pass: split the examples, fit some, score the others, and claim.

With no run, `from_examples` or `from_names` first reads and embeds. After a run, `runs.handover`
does. All of them end in `fit_classifier`.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import msgspec
import numpy as np

from metalearn.backbones.backbone import PREFIX
from metalearn.claims import Claim
from metalearn.classifiers.classifier import Classifier
from metalearn.classifiers.evidence import ClassMeans, Confidences, Evidence, Extent
from metalearn.classifiers.examples import (
    places,
    pooled,
    problem_of,
    read_class_names,
    read_examples,
)
from metalearn.classifiers.fitter import Fit, Fitter, Keys, finite, ranks_of
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.head import Head
from metalearn.classifiers.linear import Names
from metalearn.classifiers.page import Tested, report_files
from metalearn.classifiers.splitting import Split, split
from metalearn.data import Dataset
from metalearn.data.dataset import (
    InputKind,
    class_sizes,
    example_fingerprints,
)
from metalearn.data.readers.loading import list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders import AnyEncoder, BackboneEncoder, VectorEncoder, fit_encoder
from metalearn.encoders.backbone import DEFAULT_TEXT_TRUNK, BackboneChoice
from metalearn.errors import InputError
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.independence import grouped
from metalearn.evaluation.problems import AnyProblem, BalancedClasses, Regression
from metalearn.text import listed

_TFDS_SIDE, _MOST_DOUBTED = 224, 200
_NO_CHOICE = BackboneChoice()


def from_examples(
    support: Any,
    reading: Reading,
    *,
    held_out: Any = None,
    classes: Any = None,
    equal_classes: bool = False,
    loss_cap: float = 0,
    weights: np.ndarray | None = None,
    choice: BackboneChoice = _NO_CHOICE,
    penalty: float | None = None,
    class_names: bool = True,
    fine_tune: bool = False,
    seen: Callable[[], np.ndarray] = Head.seen,
    **options: Any,
) -> Classifier:
    """A linear head on the features that the default encoder for such inputs gives.

    The `choice` may instead be the encoder of a run, which has `seen` some inputs.
    """
    _check_trunk(choice.trunk)
    if penalty is not None and not 0 < penalty < math.inf:
        raise InputError(f"--penalty must be a number above 0, not {penalty}.")
    if fine_tune and reading.target_column:
        raise InputError("--fine-tune is for classes. Leave it out, or give --label-column.")

    declared = () if classes is None else read_class_names(classes)

    def read(source: Any, **changes: Any) -> Dataset:
        side = choice.image_size or _TFDS_SIDE
        found = list_dataset(source, replace(reading, **changes), (side, side))
        lacking = [x for x in declared if x not in found.class_names and source is support]
        return replace(found, class_names=(*found.class_names, *lacking))

    least = max(reading.min_class_size, 1)
    examples = read_examples(read, support, held_out, least, equal_classes=equal_classes)
    examples = pooled(examples, () if equal_classes else declared)
    examples = examples if options.get("independent_rows") else grouped(examples)
    problem = problem_of(examples, equal_classes=equal_classes, loss_cap=loss_cap)
    if fine_tune and InputKind.of(examples.inputs) is InputKind.VECTORS:
        raise InputError(
            f"{examples.name} holds vectors, so there is no backbone to adapt. Give the images or "
            "the texts themselves, or leave out --fine-tune."
        )
    encoder, embedded = fit_encoder(examples, choice)
    backbone = encoder.pretrained if class_names and problem.has_classes else None
    names = Names.of(backbone, examples.class_names) if backbone else None
    if declared and not names:
        raise InputError("--classes needs a backbone that reads text. Leave it out.")
    head = Head(
        problem=problem,
        declared=tuple(map(examples.class_names.index, declared)),
        least_fitted=least,
        penalty=penalty,
        names=names,
        fine_tune=fine_tune,
        weights=weights,
        seen=seen,
    )
    options["columns"] = reading.columns | {"group_column": reading.group_column}
    return fit_classifier(encoder, head, examples, embedded, **options)


def from_names(
    classes: str | os.PathLike[str] | Sequence[str], choice: BackboneChoice
) -> Classifier:
    """The classifier of some classes' names, or of a file with one on each line."""
    _check_trunk(choice.trunk)
    found = read_class_names(classes)
    backbone = choice.load(DEFAULT_TEXT_TRUNK)
    if (names := Names.of(backbone, found)) is None:
        raise InputError(
            f"{backbone.name} reads no text, so it needs examples. For photos and names alone, "
            "give --trunk hf:google/siglip-base-patch16-224."
        )
    form = VectorEncoder.like(names.features)
    is_of_a_run = isinstance(choice.trunk, BackboneEncoder)
    encoder = choice.trunk if is_of_a_run else BackboneEncoder.of(backbone, form)
    head = Head(problem=BalancedClasses(ways=len(found)), names=names)
    nothing = Dataset("--classes", names.features[:0], np.zeros(0, np.int32), found)
    return fit_classifier(encoder, head, nothing, nothing)


@jax.enable_x64(False)  # A classifier is the same whether or not JAX_ENABLE_X64 is set.
def fit_classifier(
    encoder: AnyEncoder,
    fitter: Fitter,
    examples: Dataset,
    embedded: Dataset,
    *,
    columns: Mapping[str, str] = {},
    delta: float = 0.05,
    seed: int = 0,
    certify: bool = True,
    independent_rows: bool = False,
    show_examples: bool = False,
) -> Classifier:
    """The classifier of some `examples`, which the `encoder` has also `embedded`.

    The `fitter` is a `Head` or, after a run, a `MetaLearned`. The `columns` are the headers that
    new tables will be read by.
    """
    problem, keys = fitter.problem, Keys.of(seed)
    if not show_examples:
        examples = replace(examples, files=places(examples))
        embedded = replace(embedded, files=examples.files)

    # 1. Split off the rows that will test the fit.
    held = split(
        keys, encoder, fitter, embedded, certify=certify, independent_rows=independent_rows
    )

    # 2. Fit. Whatever is learned or chosen comes from the other rows, the encoder's scale included.
    fit = fitter.fit(keys, encoder, examples, embedded, held.is_held_out)

    # 3. Score the held-out rows, by the very code that `predict` runs.
    targets = _targets(fitter, embedded, held)
    evidence = _evidence(problem, fit, examples, targets, held.is_held_out)
    is_tested, scores, share = held.is_held_out, evidence.held_out, 1.0
    known = evidence.held_out_known
    if is_tested.any() and problem.is_balanced and not held.is_given:
        share = 1 / fit.candidates
        if fit.by_names:  # Names learn nothing from the fitted rows, so those test them too.
            is_tested = ranks_of(keys.split, examples.labels) <= np.bincount(examples.labels).min()
            scores = _scores(problem, fit, targets, is_tested)
            known = fit.encoder.known_shares(examples.take(is_tested))
    tested = None
    if scores and problem.has_classes:
        rows, is_blank = np.flatnonzero(is_tested), known == 0  # `predict` gives those no label.
        tested = Tested.of(examples, rows, scores.outputs, is_blank, shows=False)
        scores = scores.replace(targets=np.where(is_blank, -1, scores.targets))
    elif scores:  # Nor does it give a blank a value, so that costs the whole cap.
        scores = scores.replace(targets=np.where(np.c_[known == 0], np.inf, scores.targets))
    doubted = _doubted(fit, examples, held, shows_examples=show_examples)

    # 4. Claim what those scores allow or, with none, any forecast from other tasks.
    population = problem.new_inputs(bool(scores and scores.group_count), is_given=held.is_given)
    if examples.period and not held.is_given:
        population += f", but only those dated {examples.period}"
    gibbs = Claim.refused(held.caveat)
    claim = fit.forecast or gibbs
    if scores:
        found = _certificate(problem, scores, fit, delta, share, population)
        claim, gibbs = (_with_caveat(x, held.caveat) for x in (found, fit.gibbs))
        if gibbs.kind != "none" and not fit.encoder.known_shares(examples).all():
            gibbs = Claim.refused("Some examples are blank, and it gives those no answer.")

    record = ClassifierRecord(
        classes=class_sizes(examples),
        problem=problem,
        encoder=fit.encoder,
        columns=dict(columns),
        schema=dict(examples.schema),
        network=fit.network.description,
        offsets=fit.network.offsets,
        temperature=fit.network.temperature,
        penalty=fit.penalty,
        notes=(*fit.notes, *_lost_classes(fitter, examples, held)),
        seed=seed,
        version=version("metalearn"),
        guarantee=claim,
        gibbs_guarantee=gibbs,
        exact_gibbs_head=fit.exact_gibbs_head,
        held_out=int(is_tested.sum()),
        groups=scores.group_count if scores else 0,
        confusion=tested.confusion().cells if tested else (),
        population=population,
        is_given=held.is_given,
        fitted_a_sample=examples.is_sampled is not None
        and bool(examples.is_sampled[~held.is_held_out].any()),
        doubtful=doubted.doubtful() if doubted else (),
    )
    return Classifier(record, fit.network, evidence, partial(report_files, record, tested, doubted))


def _check_trunk(trunk: Any) -> None:
    if not (isinstance(trunk, BackboneEncoder | None) or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")


def _targets(fitter: Fitter, examples: Dataset, held: Split) -> np.ndarray:
    """A class that the fit hardly saw gets −1, which is a mistake whatever the answer."""
    problem, labels = fitter.problem, examples.labels
    if problem.is_balanced or not problem.has_classes:
        return problem.targets(examples)
    is_known = _fitted_sizes(examples, held)[labels] >= fitter.least_fitted
    return np.where(is_known | np.isin(labels, fitter.declared), labels, -1)


def _doubted(fit: Fit, examples: Dataset, held: Split, *, shows_examples: bool) -> Tested | None:
    """The fitted rows that cross-validation takes for another class, the surest first.

    To correct held-out rows by a classifier's answers would flatter it, and a sample's rows may be
    held out later.
    """
    if (found := fit.out_of_fold) is None or found.rows is None:
        return None
    rows = np.flatnonzero(~held.is_held_out & (examples.labels >= 0))[found.rows]
    margins = found.logits.max(1) - found.logits[np.arange(len(rows)), found.targets]
    if examples.is_sampled is not None:
        margins[examples.is_sampled[rows]] = 0
    order = np.argsort(-margins, stable=True)[: min(np.count_nonzero(margins), _MOST_DOUBTED)]
    logits = found.logits[order] / fit.network.temperature
    return Tested(examples, rows[order], logits, shows_examples) if len(order) else None


def _lost_classes(fitter: Fitter, examples: Dataset, held: Split) -> list[str]:
    unfitted = np.setdiff1d(np.flatnonzero(_fitted_sizes(examples, held) == 0), fitter.declared)
    lost = [examples.class_names[int(x)] for x in unfitted]
    if not (lost and fitter.least_fitted) or held.is_held_out.all():
        return []
    return [f"Every example of {listed(lost)} was held out. --no-certify learns from them."]


def _fitted_sizes(examples: Dataset, held: Split) -> np.ndarray:
    labels = examples.labels[~held.is_held_out]
    return np.bincount(labels[labels >= 0], minlength=len(examples.class_names))


def _scores(problem: AnyProblem, fit: Fit, targets: np.ndarray, rows: np.ndarray) -> HeldOutScores:
    examples = fit.embedded
    outputs = finite(fit.network.outputs(examples.inputs[rows]))
    groups = None if examples.groups is None else np.unique_inverse(examples.groups)[1][rows]
    return HeldOutScores(outputs, targets[rows], problem, groups)


def _evidence(
    problem: AnyProblem, fit: Fit, examples: Dataset, targets: np.ndarray, is_held_out: np.ndarray
) -> Evidence:
    """What is kept of the examples, so that a promise for each answer can be chosen later."""
    if not len(features := fit.embedded.inputs):
        return Evidence()
    kept = partial(Evidence, extent=Extent.of(features), seen=example_fingerprints(fit.embedded))
    if is_held_out.all() or not is_held_out.any():
        return kept(other_tasks=fit.other_tasks)
    if features.ndim != 2:  # As in `Outputs.features`.
        features = finite(fit.network.outputs(features))
    is_fitted, confidences = ~is_held_out & (examples.labels >= 0), None
    if found := fit.out_of_fold:
        rows = np.arange(len(found.targets))
        if problem.is_balanced and np.ptp([*class_sizes(examples).values()]):
            # As the promise weighs them.
            rows = np.searchsorted(found.weights.cumsum(), rows + 0.5)
        logits = found.logits[rows] / fit.network.temperature
        confidences = Confidences.of(logits, found.targets[rows])
    means = ClassMeans.of(features[is_fitted], examples.labels[is_fitted], features[is_held_out])
    return kept(
        held_out=_scores(problem, fit, targets, is_held_out),
        held_out_known=fit.encoder.known_shares(examples.take(is_held_out)),
        out_of_fold=confidences,
        class_means=means,
    )


def _certificate(
    problem: AnyProblem,
    scores: HeldOutScores,
    fit: Fit,
    delta: float,
    share: float,
    population: str,
) -> Claim:
    """Each of the fits that might have been kept has its `share` of δ."""
    measured = {}
    if isinstance(problem, Regression) and (has_value := np.isfinite(scores.targets[:, 0])).any():
        errors = problem.scale * (scores.outputs[has_value, 0] - scores.targets[has_value, 0])
        measured = {"Mean squared error": float(np.square(errors).mean())}
    try:
        found = replace(scores.certificate(share * delta), delta=delta)
    except NoCertificateError as reason:
        refusal = Claim.refused(f"{reason} Intervals need none: give predict --coverage 0.9.")
        return msgspec.structs.replace(refusal, measured=measured)
    if problem.has_classes:
        weights = None if scores.groups is None else 1 / np.bincount(scores.groups)[scores.groups]
        sizes = np.bincount(scores.targets + 1, weights, minlength=2)
        found = replace(found, vacuous=bool(found.bound >= 1 - sizes[1:].max() / sizes.sum()))
    if fit.by_names:
        found = replace(found, predictor="the class whose name is nearest")
    return problem.claim(found, "hold-out", population=population, measured=measured)


def _with_caveat(claim: Claim, caveat: str) -> Claim:
    return claim if claim.kind == "none" else msgspec.structs.replace(claim, caveat=caveat)
