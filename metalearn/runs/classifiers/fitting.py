"""Fits a user's examples, and gives the fit a certificate or a forecast if it can have one."""

from collections import Counter
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.data import Encoder
from metalearn.data.forms import targets_of
from metalearn.evaluation import Certificate, NoCertificateError
from metalearn.evaluation.balancing import adapt_balanced, fit_balanced
from metalearn.evaluation.certificate import check_certifiable
from metalearn.evaluation.holdout import (
    HoldoutShape,
    check_holdout,
    check_inductive,
    fit_holdout,
    holdout_certificate,
    plain_certificate,
)
from metalearn.evaluation.posterior import has_random_trunk
from metalearn.learners import Learner
from metalearn.models.decisions import predicted_class
from metalearn.runs.classifiers import origins
from metalearn.runs.classifiers.classifier import Classifier
from metalearn.runs.classifiers.forecasts import forecast_entry
from metalearn.runs.classifiers.independence import check_new
from metalearn.runs.classifiers.origins import Origin
from metalearn.runs.classifiers.pictures import draw_pictures
from metalearn.runs.classifiers.prediction import Predictor
from metalearn.runs.progress import progress
from metalearn.runs.settings.certificates import certificate_options
from metalearn.runs.stages.parts import assemble_encoder, build_learner
from metalearn.runs.store.pools import Pools
from metalearn.tasks import Examples, PyTree

_ENCODED_AT_A_TIME = 1024
_ONLY_BALANCED = (
    "The PAC-Bayes certificate is for the class-balanced error, and not for natural tasks."
)


def fit_classifier(key: Array, origin: Origin, pools: Pools | None, *, seed: int) -> Classifier:
    """Given a run's `pools`, it fits all the examples and forecasts."""
    plan, support, sizes = origin.plan, origin.support, origins.class_sizes(origin.support)
    encoder, learner = assemble_encoder(plan, origin.stages, origin.form), build_learner(plan)
    inputs, codes = _encoded(encoder, support.inputs)
    targets, mask = jnp.asarray(targets_of(support, origin.form)), jnp.ones(len(inputs), bool)
    examples = Examples(inputs, targets, mask, codes, num_classes=len(sizes))
    # A natural task's classes count as often as they occur in it.
    is_balanced = not plan.config.task_column
    record = {
        "balanced": is_balanced,
        "inputs": origin.form,
        "seed": seed,
        "classes": sizes,
        **plan.entries,
    }
    weights = {"frozen": encoder.trunk}

    def fitted_to_all(reason: str) -> Classifier:
        fit_all = adapt_balanced if is_balanced else _adapt_plainly
        with progress("fit", 0, 1):
            weights["adapted"], offsets = _finite(fit_all(key, learner, origin.state, examples))
        entries = {"no_certificate": reason, "offsets": offsets.tolist(), "fitted": len(inputs)}
        return Classifier(record | entries, weights, plan)

    if pools:
        weighted = examples.replace(balanced=is_balanced)
        record["forecast"] = forecast_entry(key, origin, pools, learner, weighted)
        return fitted_to_all("All the examples were fitted, for a forecast.")
    try:
        shape, record["caveat"] = _checked_split(origin, learner, examples)
    except NoCertificateError as reason:
        return fitted_to_all(str(reason))

    with progress("fit", 0, 1):
        fit = _finite(jax.jit(partial(fit_holdout, learner, shape))(key, origin.state, examples))
    weights["adapted"], rows = fit.adapted, np.flatnonzero(fit.held_out)
    record |= {"offsets": fit.offsets.tolist(), "fitted": shape.fitted}
    # The errors are counted by the very code that `predict` runs.
    outputs = _finite(Predictor(learner).logits(None, weights, support.inputs[rows]))
    outputs, labels, delta = outputs + record["offsets"], support.labels[rows], plan.config.delta
    if support.targets is not None:
        loss = plan.loss(origin.form).bounded()
        total = float(np.asarray(loss(outputs, targets[rows]), np.float64).sum())
        record["holdout"] = asdict(plain_certificate(loss, total, len(rows), delta))
        return Classifier(record | {"no_certificate": _ONLY_BALANCED}, weights, plan)

    predicted = np.asarray(predicted_class(outputs))
    errors = int((predicted != labels).sum())
    certificate = holdout_certificate(errors, len(rows), len(sizes), delta)
    if not is_balanced:
        certificate = plain_certificate(plan.loss(origin.form), errors, len(rows), delta)
    pairs = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    record |= {
        "holdout": asdict(certificate),
        "confusion": [[*pair, count] for pair, count in sorted(pairs.items())],
    }
    try:
        weights["posterior"], entries = _pac_bayes(key, origin, learner, examples)
    except NoCertificateError as reason:
        entries = {"no_certificate": str(reason)}
    pictures = partial(draw_pictures, origin.listed, rows, predicted)
    return Classifier(record | entries, weights, plan, pictures)


def _adapt_plainly(key: Array, learner: Learner, state: PyTree, examples: Examples) -> PyTree:
    return jax.jit(partial(fit_balanced, learner, False))(key, state, examples)


def _checked_split(
    origin: Origin, learner: Learner, examples: Examples
) -> tuple[HoldoutShape, str]:
    """How the examples are held out, and the certificate's caveat."""
    if not origin.plan.config.certify:
        raise NoCertificateError("None was asked for.")
    if origin.plan.config.task_column:
        origin.plan.loss(origin.form).bounded()
        check_inductive(learner)
        shape = HoldoutShape.plain(len(examples.mask))
    else:
        check_holdout(learner, examples)
        shape = HoldoutShape.of(examples)
    return shape, f"{check_new(origin, origin.seen())} {origin.caveat}".strip()


def _pac_bayes(
    key: Array, origin: Origin, learner: Learner, examples: Examples
) -> tuple[PyTree, dict[str, Any]]:
    """The certified posterior, and the entries that describe its certificate."""
    if origin.plan.config.task_column:
        raise NoCertificateError(_ONLY_BALANCED)
    options = certificate_options(origin.plan.config)
    pac_bayes = check_certifiable(learner, examples, options)
    with progress("certificate", 0, 1):
        found = evaluation.certify(key, learner, origin.state, examples, options)
    return found.posterior, {
        "certificate": {field.name: getattr(found, field.name) for field in fields(Certificate)},
        "kl": found.kl,
        "num_samples": int(found.certified.sum()),
        "random_trunk": has_random_trunk(pac_bayes, options),
    }


def _finite(tree: PyTree) -> PyTree:
    tree = jax.device_get(tree)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")
    return tree


def _encoded(encoder: Encoder, rows: np.ndarray) -> tuple[Array, Array | None]:
    encode, size, blocks = jax.jit(Encoder.__call__), min(len(rows), _ENCODED_AT_A_TIME), []
    with progress("encode", 0, len(rows)) as show:
        for first in range(0, len(rows), size):
            block = rows[np.arange(first, first + size).clip(max=len(rows) - 1)]
            blocks.append(jax.device_get(encode(encoder, block)))
            show(min(first + size, len(rows)))
    return jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)[: len(rows)]), *blocks)
