"""Checks that a learner and its examples meet what a certificate assumes."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.data.dataset import fingerprints
from metalearn.errors import InputError
from metalearn.evaluation.certificate import NoCertificateError, own_class_sizes
from metalearn.evaluation.posterior import CertificateOptions, has_random_trunk
from metalearn.evaluation.predicting import is_transductive
from metalearn.learners import GradientLearner, Learner, PacBayesLearner
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.models.network import measure_features, mixes_examples
from metalearn.models.tracing import narrow_floats
from metalearn.tasks import Examples, PyTree


def check_certifiable(
    given: Learner, state: PyTree, support: Examples, options: CertificateOptions
) -> PacBayesLearner:
    """The PAC-Bayes learner that certifies tasks like `support`. With none, it raises why."""
    if (learner := pac_bayes_of(given, state)) is None:
        raise NoCertificateError("This learner has no prior and no posterior to compare.")
    check_inductive(learner)
    if support.groups is not None:
        raise NoCertificateError("It needs independent examples, and these come in groups.")
    smallest = check_classes(support)
    if smallest < (2 if options.prior_fraction > 0 else 1):
        raise NoCertificateError(
            f"The smallest class has {smallest} of the 2 examples that it needs: one for the "
            "prior, and another to certify."
        )
    if options.prior_fraction == 1:
        raise NoCertificateError(
            "The prior would see every sample, and a prior can't be certified on samples that it "
            "saw. Lower the prior fraction."
        )
    if learner.model is not None and options.prior_fraction == 0:
        raise NoCertificateError(
            "An adapted trunk's normalisation statistics must come from samples that are not "
            "certified. Raise the prior fraction above 0."
        )
    if has_random_trunk(learner, options) and not learner.weight_std > 0:
        raise NoCertificateError(
            "A trunk with no weight noise has an infinite KL. Certify the head only."
        )
    return learner


def check_classes(support: Examples) -> int:
    """The size of the smallest class of a task or a batch, if the targets are classes."""
    targets, mask = np.asarray(support.targets), np.asarray(support.mask)
    if mask.dtype != bool:
        raise InputError(f"The examples' mask must hold booleans, not {mask.dtype}.")
    if (
        targets.dtype.kind not in "iu"
        or not np.isin(targets[mask], range(support.num_classes)).all()
    ):
        raise NoCertificateError(
            "A certificate bounds the 0-1 error, so targets must be classes "
            f"from 0 to {support.num_classes - 1}."
        )
    if (sizes := np.concatenate(own_class_sizes(support))).sum() < mask.sum():
        raise InputError("An example's class is one that its task's class_mask leaves out.")
    return int(sizes.min())


def check_precision(learner: PacBayesLearner, state: PyTree, support: Examples) -> None:
    """In half precision, rounding swamps a posterior's small moves and depends on the batch."""
    if learner.model is None:
        return
    inputs = support.inputs[:2]
    if jnp.issubdtype(inputs.dtype, jnp.floating):  # The trunk is handed them so.
        inputs = inputs.astype(float)
    measure = partial(measure_features, learner.model, statistics=state.statistics)
    if narrow := narrow_floats(measure, state.shared.mean["trunk"], inputs):
        raise NoCertificateError(
            f"The trunk computes in {' and '.join(narrow)}. Certify the same state with a float32 "
            "copy of the learner: dataclasses.replace(learner, model=...)."
        )


def check_rows_apart(learner: Learner, state: PyTree, support: Examples) -> None:
    """Raises if one of our learners has a trunk that mixes the examples of a batch."""
    if pac_bayes := pac_bayes_of(learner, state):
        model, params = pac_bayes.model, state.shared.mean["trunk"]
    elif isinstance(learner, GradientLearner):
        model, params = learner.base.model, state.weights["trunk"]
    else:
        return
    inputs = np.asarray(support.inputs)[np.asarray(support.mask)]
    if model is not None and mixes_examples(
        model, params, getattr(state, "statistics", None), inputs
    ):
        raise NoCertificateError(
            "The trunk's features for one input depend on the others in its batch, so errors are "
            "not independent. Normalise with nn.BatchNorm or MaskedBatchNorm instead."
        )


def check_unseen(support: Examples, seen_inputs: Array) -> None:
    """Raises if a real example is among the inputs that were trained on."""
    inputs, seen = np.asarray(support.inputs)[np.asarray(support.mask)], np.asarray(seen_inputs)
    if seen.shape[1:] != inputs.shape[1:] or (seen.dtype.kind == "f") != (inputs.dtype.kind == "f"):
        raise InputError(
            f"seen_inputs has {seen.dtype} rows of shape {seen.shape[1:]}, and the support has "
            f"{inputs.dtype} rows of shape {inputs.shape[1:]}. Give both in the same form."
        )
    real = fingerprints(inputs)
    if shared := np.isin(real, fingerprints(seen.astype(inputs.dtype, copy=False))).sum():
        raise NoCertificateError(
            f"The prior has already seen {shared} of these samples in training, so they can't "
            "certify it. Remove them from the support."
        )


def check_inductive(learner: Learner) -> None:
    """Raises unless each of a learner's predictions depends on its own input alone."""
    if is_transductive(learner):
        raise NoCertificateError(
            "With transductive normalisation a prediction depends on the other inputs, so errors "
            "are not independent. Turn it off."
        )
