"""From a finished run and a user's examples to a classifier."""

import os
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import fingerprints, is_seen
from metalearn.data.forms import read_labelled
from metalearn.errors import InputError
from metalearn.evaluation import Certificate, NoCertificateError
from metalearn.evaluation.balancing import adapt_balanced
from metalearn.evaluation.certificate import check_certifiable
from metalearn.evaluation.posterior import has_random_trunk
from metalearn.learners import Learner
from metalearn.runs.classifiers.classifier import Classifier, check_vacant, new_classifier
from metalearn.runs.progress import progress
from metalearn.runs.settings import Config, checked
from metalearn.runs.settings.certificates import certificate_options
from metalearn.runs.stages.contract import check_ways
from metalearn.runs.stages.loading import open_run, trained_parts
from metalearn.runs.stages.parts import assemble_encoder, blank_examples, build_learner
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import Examples, PyTree

_MOST_REPEATS = 0.02
"""Real collections hold a few duplicates. Above this share of a class, there is no certificate."""
_ENCODED_AT_A_TIME = 1024
_NAMED = 10
_UNCHECKED = "The run drew your own tasks, so it can't check that these examples are new to it."


def adapt(
    run: str | os.PathLike[str],
    *,
    support: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str] | None = None,
    delta: float | None = None,
    seed: int = 0,
    certify: bool = True,
    certify_head_only: bool | None = None,
    method: Any = None,
    trunk: Any = None,
) -> Classifier:
    """Does what `metalearn adapt` does, and returns the classifier.

    Where a certificate's assumptions fail, the classifier is learned without one, and says why.

    Args:
        run: The folder of a finished run.
        support: The labelled examples: class folders, an `.npz` file, or a `Dataset`.
        out: A new folder to save the classifier in.
        delta: The chance that the certificate is wrong; by default the run's.
        seed: Seeds the split and the fitting. The best of several seeds is not certified.
        certify: False fits all the examples, and certifies nothing. Either way, each class counts
            equally in the fit, whatever its size.
        certify_head_only: Holds an adapted trunk fixed, so that the mean weights have a guarantee
            too; by default as in the run.
        method: If the run had your own: that object again, or its `pkg.module:name`.
        trunk: The same for your own trunk.

    Raises:
        InputError: For a mistake in the run or the examples, before any long work.
    """
    folder = RunFolder(run)
    plan, record = open_run(folder, method=method, trunk=trunk)
    asked = {"delta": delta, "certify": certify, "certify_head_only": certify_head_only}
    changes = {name: checked(name, value) for name, value in asked.items() if value is not None}
    plan, form = replace(plan, config=replace(plan.config, **changes)), record["data"]["inputs"]
    key = jax.random.key(checked("seed", seed))
    if out is not None:
        check_vacant(out)
    support = read_labelled(support, form)
    sizes = _class_sizes(support)
    stages, state = trained_parts(folder, plan, form)
    blank = blank_examples(plan, stages, form, ways=len(sizes), count=len(support.labels))
    check_ways(plan, state, blank, f"{support.name} has {len(sizes)}")

    encoder = assemble_encoder(plan, stages, form)
    inputs, codes = _encoded(encoder, support.inputs)
    targets, mask = jnp.asarray(support.labels, jnp.int32), jnp.ones(len(inputs), bool)
    examples = Examples(inputs, targets, mask, codes, num_classes=len(sizes))
    learner = build_learner(plan)
    try:
        adapted, entries = _certified(key, plan.config, learner, state, examples, support, folder)
    except NoCertificateError as reason:
        with progress("fit", 0, 1):
            adapted, offsets = jax.device_get(adapt_balanced(key, learner, state, examples))
        entries = {"no_certificate": str(reason), "offsets": offsets.tolist()}
    if not all(np.isfinite(x).all() for x in jax.tree.leaves((adapted, entries["offsets"]))):
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")

    entries |= {"balanced": True, "inputs": form, "seed": int(seed)}
    classifier = new_classifier(plan, encoder.trunk, adapted, classes=sizes, **entries)
    if out is not None:
        classifier.save(out)
    return classifier


def _encoded(encoder: Encoder, rows: np.ndarray) -> tuple[Array, Array | None]:
    encode, size, blocks = jax.jit(Encoder.__call__), min(len(rows), _ENCODED_AT_A_TIME), []
    # As in `predict`, so that the features that are certified are those that are used.
    with progress("encode", 0, len(rows)) as show, jax.default_matmul_precision("highest"):
        for first in range(0, len(rows), size):
            block = rows[np.arange(first, first + size).clip(max=len(rows) - 1)]
            blocks.append(jax.device_get(encode(encoder, block)))
            show(min(first + size, len(rows)))
    return jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)[: len(rows)]), *blocks)


def _class_sizes(support: Dataset) -> dict[str, int]:
    names = support.class_names
    sizes = dict(
        zip(names, np.bincount(support.labels, minlength=len(names)).tolist(), strict=True)
    )
    if len(names) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    return sizes


def _certified(
    key: Array,
    config: Config,
    learner: Learner,
    state: PyTree,
    examples: Examples,
    support: Dataset,
    folder: RunFolder,
) -> tuple[PyTree, dict[str, Any]]:
    """The certified posterior, and the entries that describe its certificate."""
    if not config.certify:
        raise NoCertificateError("None was asked for.")
    options = certificate_options(config)
    pac_bayes = check_certifiable(learner, examples, options)
    caveat = _check_independent(support, folder.seen())
    if not folder.required_record()["data"]["classes"]["train"]:
        caveat = f"{caveat} {_UNCHECKED}".strip()
    with progress("certificate", 0, 1):
        found = evaluation.certify(key, learner, state, examples, options)
    return found.posterior, {
        "certificate": {field.name: getattr(found, field.name) for field in fields(Certificate)},
        "caveat": caveat,
        "offsets": [0.0] * examples.num_classes,  # The posterior's biases hold them.
        "kl": found.kl,
        "num_samples": int(found.certified.sum()),
        "holdout_bound": found.holdout_bound,
        "random_trunk": has_random_trunk(pac_bayes, options),
    }


def _check_independent(support: Dataset, seen: np.ndarray) -> str:
    """Raises for examples that aren't new. It returns a caveat about repeats, if there are a few.

    Repeats are never left out: independent draws can repeat, and that would bias them.
    """
    if (rows := is_seen(support.inputs, seen)).any():
        raise NoCertificateError(
            f"Some examples were in the run's training data: {_describe(rows, support)}. "
            "Remove them, and adapt again."
        )
    hashes = fingerprints(support.inputs)
    _, firsts, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[copy_of]
    repeats = originals != np.arange(len(hashes))
    # An input that is in two classes counts against both.
    repeats[originals[support.labels[originals] != support.labels]] = True
    if not repeats.any():
        return ""
    found = f"Some examples repeat others: {_describe(repeats, support)}."
    sizes, repeated = np.bincount(support.labels), np.bincount(support.labels, repeats)
    if (is_over := repeated > np.round(_MOST_REPEATS * sizes)).any():
        worst = is_over.argmax()
        raise NoCertificateError(
            f"{found} That is {repeated[worst]:.0f} of the {sizes[worst]} in class "
            f"{support.class_names[worst]!r}. Remove them if they are copies. If they repeat by "
            "chance, use `metalearn.certify`."
        )
    return f"{found} If they are copies, they aren't independent: remove them, and adapt again."


def _describe(rows: np.ndarray, support: Dataset) -> str:
    names = [support.files[row] if support.files else f"row {row}" for row in np.flatnonzero(rows)]
    listed = ", ".join(names[:_NAMED])
    return f"{listed} and {len(names) - _NAMED} more" if len(names) > _NAMED else listed
