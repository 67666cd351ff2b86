"""Makes a classifier in one pass: split the examples, fit some, score the others, and claim.

With no run, `from_examples` or `from_names` first reads and embeds. After a run, `runs.handover`
does. All of them end in `fit_classifier`.
"""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from metalearn.backbones import load_backbone
from metalearn.backbones.backbone import PREFIX
from metalearn.claims import Claim
from metalearn.classifiers.classifier import Classifier
from metalearn.classifiers.evidence import ClassMeans, Confidences, Confusion, Evidence, Extent
from metalearn.classifiers.fitter import Fit, Fitter, Keys, as_examples, finite, ranks_of
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.head import Head
from metalearn.classifiers.linear import Names
from metalearn.classifiers.page import Tested, report_files
from metalearn.data import Dataset
from metalearn.data.dataset import (
    InputKind,
    class_name,
    class_names_from,
    class_sizes,
    example_fingerprints,
)
from metalearn.data.memory import check_memory
from metalearn.data.readers.loading import list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders import AnyEncoder, BackboneEncoder, VectorEncoder, fit_encoder
from metalearn.encoders.backbone import DEFAULT_TEXT_TRUNK
from metalearn.errors import InputError
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.balancing import EVEN_ENOUGH
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.independence import IN_TIME_ORDER, check_new
from metalearn.evaluation.problem_base import HoldoutShape, held_out_count
from metalearn.evaluation.problems import AnyProblem, BalancedClasses

MOST_CLASSES = 5000
_TFDS_SIDE = 224
_BYTES_FOR_A_LOGIT, _BYTES_IF_UNEVEN = 4, 24
"""About a third of what a fit holds for each example and class. Offsets need all the logits."""


def from_examples(
    support: Any,
    reading: Reading,
    *,
    trunk: Any = None,
    image_size: int | None = None,
    crop: bool = True,
    penalty: float | None = None,
    class_names: bool = True,
    fine_tune: bool = False,
    **options: Any,
) -> Classifier:
    """A linear head on the features that the default encoder for such inputs gives."""
    _check_trunk(trunk)
    if penalty is not None and not 0 < penalty < math.inf:
        raise InputError(f"--penalty must be a number above 0, not {penalty}.")
    examples = pooled(list_dataset(support, reading, (image_size or _TFDS_SIDE,) * 2))
    if fine_tune and InputKind.of(examples.inputs) is InputKind.VECTORS:
        raise InputError(
            f"{examples.name} holds vectors, so there is no backbone to adapt. Give the images or "
            "the texts themselves, or leave out --fine-tune."
        )
    encoder, embedded = fit_encoder(examples, trunk, image_size, crop)
    backbone = encoder.pretrained if class_names else None
    names = Names.of(backbone, examples.class_names) if backbone else None
    problem = BalancedClasses(ways=len(examples.class_names))
    head = Head(problem=problem, penalty=penalty, names=names, fine_tune=fine_tune)
    columns = reading.columns | {"group_column": reading.group_column}
    return fit_classifier(encoder, head, examples, embedded, columns=columns, **options)


def from_names(
    classes: str | os.PathLike[str] | Sequence[str], trunk: Any, image_size: int | None, crop: bool
) -> Classifier:
    """The classifier of some classes' names, or of a file with one on each line."""
    _check_trunk(trunk)
    if isinstance(classes, str | os.PathLike):
        try:
            classes = Path(classes).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise InputError(f"Can't read --classes as text in UTF-8: {error}.") from error
    if len(listed := class_names_from(filter(class_name, classes), "--classes")) < 2:
        raise InputError(f"--classes needs two names or more, one on each line, and has {listed}.")
    backbone = load_backbone(trunk or DEFAULT_TEXT_TRUNK, image_size=image_size or None, crop=crop)
    if (names := Names.of(backbone, listed)) is None:
        raise InputError(
            f"{backbone.name} reads no text, so it needs examples. For photos and names alone, "
            "give --trunk hf:google/siglip-base-patch16-224."
        )
    encoder = BackboneEncoder.of(backbone, VectorEncoder.like(names.features))
    head = Head(problem=BalancedClasses(ways=len(listed)), names=names)
    nothing = Dataset("--classes", names.features[:0], np.zeros(0, np.int32), listed)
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
    show_examples: bool = False,
) -> Classifier:
    """The classifier of some `examples`, which the `encoder` has also `embedded`.

    The `fitter` is a `Head` or, after a run, a `MetaLearned`. The `columns` are the headers that
    new tables will be read by.
    """
    problem, keys = fitter.problem, Keys.of(seed)
    if not show_examples:
        places = _places(examples)
        examples, embedded = replace(examples, files=places), replace(embedded, files=places)

    # Split. Where a certificate's assumptions fail, nothing is held out, and the claim says why.
    try:
        fitter.check_certifiable(embedded)
        _check_wanted(embedded, certify=certify)
        is_held_out = _split(keys, fitter, embedded)
        repeats = check_new(embedded, fitter.seen(), by_chance=encoder.repeats_by_chance)
        caveat = " ".join(filter(None, [*examples.doubts, repeats, fitter.caveat]))
    except NoCertificateError as reason:
        is_held_out, claim = np.zeros(len(examples.labels), bool), Claim.refused(str(reason))

    # Fit. Whatever is learned or chosen comes from the other rows, the encoder's scale included.
    fit = fitter.fit(keys, encoder, examples, embedded, is_held_out)

    # Score, by the very code that `predict` runs. Names alone are tested on the fitted rows too.
    evidence = _evidence(problem, fit, examples, is_held_out)
    is_tested, scores = is_held_out, evidence.held_out
    if fit.by_names and is_held_out.any():
        is_tested = ranks_of(keys.split, embedded.labels) <= np.bincount(embedded.labels).min()
        scores = _scores(problem, fit, is_tested)

    # Claim.
    if scores:
        claim = _certified(problem, scores, fit, delta, caveat)
        gibbs = fit.gibbs
        if gibbs.kind == "certificate":
            gibbs = msgspec.structs.replace(gibbs, caveat=caveat)
    else:
        claim, gibbs = fit.forecast or claim, claim

    tested, confusion = None, Confusion((), ())
    if scores and problem.has_classes:
        tested = Tested(examples, np.flatnonzero(is_tested), scores.outputs, show_examples)
        confusion = Confusion.of(examples.class_names, scores.targets, scores.outputs.argmax(1))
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
        notes=fit.notes,
        seed=seed,
        version=version("metalearn"),
        guarantee=claim,
        gibbs_guarantee=gibbs,
        exact_gibbs_head=fit.exact_gibbs_head,
        held_out=int(is_tested.sum()),
        groups=scores.group_count if scores else 0,
        confusion=confusion.cells,
    )
    return Classifier(record, fit.network, evidence, partial(report_files, record, tested))


def _check_trunk(trunk: Any) -> None:
    if not (trunk is None or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")


def _check_wanted(examples: Dataset, *, certify: bool) -> None:
    if not len(examples.labels):
        raise NoCertificateError("There were no examples to test it on. Give some with --support.")
    if not certify:
        raise NoCertificateError("None was asked for.")
    if examples.order is not None and examples.groups is None:
        raise NoCertificateError(IN_TIME_ORDER)


def _split(keys: Keys, fitter: Fitter, examples: Dataset) -> np.ndarray:
    """Which rows are held out: whole groups, equally many of each class, or rows at random."""
    problem, labels = fitter.problem, examples.labels
    problem.limit()
    if examples.groups is not None:
        support = as_examples(problem, examples).replace(inputs=None)
        shape = HoldoutShape.by_group(keys.root, support, balanced=problem.is_balanced)
        return np.isin(np.asarray(support.groups), shape.groups)
    if fitter.needs_no_example(examples):
        return np.ones(len(labels), bool)
    if problem.is_balanced:
        if (smallest := min(class_sizes(examples).values())) < 2:
            raise NoCertificateError(
                f"The smallest class has {smallest} of the 2 examples that it needs: one to learn "
                "from, and another to test on."
            )
        return ranks_of(keys.split, labels) <= held_out_count(smallest, problem.ways)
    return ranks_of(keys.split, np.zeros_like(labels)) > HoldoutShape.plain(len(labels)).fitted


def _scores(problem: AnyProblem, fit: Fit, rows: np.ndarray) -> HeldOutScores:
    examples = fit.embedded
    outputs = finite(fit.network.outputs(examples.inputs[rows]))
    groups = None if examples.groups is None else np.unique_inverse(examples.groups)[1][rows]
    return HeldOutScores(outputs, problem.targets(examples)[rows], problem, groups)


def _evidence(
    problem: AnyProblem, fit: Fit, examples: Dataset, is_held_out: np.ndarray
) -> Evidence:
    """What is kept of the examples, so that a promise for each answer can be chosen later."""
    if not len(features := fit.embedded.inputs):
        return Evidence()
    kept = partial(Evidence, extent=Extent.of(features), seen=example_fingerprints(fit.embedded))
    if is_held_out.all() or not is_held_out.any():
        return kept(other_tasks=fit.other_tasks)
    if features.ndim != 2:  # As in `Outputs.features`.
        features = finite(fit.network.outputs(features))
    found, temperature = fit.out_of_fold, fit.network.temperature
    return kept(
        held_out=_scores(problem, fit, is_held_out),
        held_out_known=fit.encoder.known_shares(examples.take(is_held_out)),
        out_of_fold=found and Confidences.of(found.logits / temperature, found.targets),
        class_means=ClassMeans.of(
            features[~is_held_out], examples.labels[~is_held_out], features[is_held_out]
        ),
    )


def _certified(
    problem: AnyProblem, scores: HeldOutScores, fit: Fit, delta: float, caveat: str
) -> Claim:
    """Each of the fits that might have been kept has an equal share of δ."""
    found = replace(scores.certificate(delta / fit.candidates), delta=delta)
    if fit.by_names:
        found = replace(found, predictor="the class whose name is nearest")
    return problem.claim(found, "hold-out", bool(scores.group_count), caveat=caveat)


def _places(examples: Dataset) -> tuple[str, ...]:
    """Names by which a user can find each example, and that tell nobody else what it is."""
    if examples.row_numbers is not None:
        return tuple(f"row {row}" for row in examples.row_numbers)
    if not examples.files:
        return tuple(f"row {row}" for row in range(len(examples.labels)))
    counts = defaultdict[int, Any](lambda: itertools.count(1))
    names = examples.class_names
    return tuple(f"number {next(counts[x])} of {names[x]!r}" for x in examples.labels.tolist())


def pooled(examples: Dataset) -> Dataset:
    """Examples of classes, if a classifier can be learned from them. Their tasks don't matter."""
    if examples.targets is not None:
        raise InputError(
            "Regression starts from a run on other tasks. Make one with `metalearn run "
            "--task-column NAME --target-column NAME --method biased-regularisation`."
        )
    if len(sizes := class_sizes(examples)) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    _check_class_count(examples)
    if len(examples.task_names) < 2 or examples.groups is not None:
        return examples
    doubt = (
        "Its tasks are pooled. A bound is void if the examples of one task are alike: then name "
        "them with --group-column."
    )
    return replace(examples, doubts=(*examples.doubts, doubt))


def _check_class_count(examples: Dataset) -> None:
    ways, count = len(examples.class_names), len(examples.labels)
    remedy = "Give fewer classes, or leave out the small ones with --min-class-size."
    if 2 * ways > count and all(re.fullmatch(r"[-+\d.,e]+", x) for x in examples.class_names):
        remedy = (
            "Its label looks like a number to predict. For a regression, make a run with "
            "--task-column and --target-column."
        )
    if ways > MOST_CLASSES:
        raise InputError(
            f"{examples.name} has {ways:,} classes, and the limit is {MOST_CLASSES:,}. {remedy}"
        )
    what = f"The scores of {count:,} examples in {ways:,} classes"
    sizes = np.bincount(examples.labels)
    each = _BYTES_IF_UNEVEN if sizes.max() > EVEN_ENOUGH * sizes.min() else _BYTES_FOR_A_LOGIT
    check_memory(each * ways * count, what, remedy)
