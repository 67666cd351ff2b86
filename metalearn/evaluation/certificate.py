"""A certificate for one task."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import bounds
from metalearn.data.dataset import fingerprints
from metalearn.errors import InputError
from metalearn.evaluation.gibbs import RIVALS, drawn_error, head_errors, mean_weights_error
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.evaluation.posterior import (
    CertificateOptions,
    SplitShape,
    has_random_trunk,
    minimise_certificate,
    prior_centre,
    split_support,
)
from metalearn.learners import GradientLearner, Learner, PacBayesLearner
from metalearn.learners.gradient_based.base_learners import OnTrunk
from metalearn.learners.interface import statistics_of
from metalearn.models.network import fixed_features, measure_features, mixes_examples
from metalearn.models.tracing import narrow_floats
from metalearn.tasks import Examples, Gaussian, PyTree

PREDICTOR = "the Gibbs classifier of the certified posterior, with fresh weights for each input"
POPULATION = (
    "the class-balanced error on this task's classes, if each class's examples are independent "
    "draws and played no part in the run"
)


class NoCertificateError(InputError):
    """A certificate's assumptions don't hold. The message says which."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """With probability 1 − `delta`, the error of `predictor` on `population` is at most `bound`.

    Attributes:
        bound: The upper bound on the error.
        delta: The chance that the bound is wrong.
        terms: Named parts that add up to the bound.
        predictor: In words, the classifier that the bound is about.
        population: In words, the inputs or tasks that it is about, and what it assumes of them.
        vacuous: Whether guessing among the classes would do as well.
    """

    bound: float
    delta: float
    terms: dict[str, float]
    predictor: str
    population: str
    vacuous: bool

    def __str__(self) -> str:
        terms = " + ".join(
            f"{value:.3f} {name.replace('_', ' ')}" for name, value in self.terms.items()
        )
        return (
            f"With probability {confidence(self.delta)}, the error is at most "
            f"{round_up(self.bound)}{', which is vacuous' if self.vacuous else ''} ({terms}).\n"
            f"Predictor: {self.predictor}.\nCovers: {self.population}."
        )


@dataclass(frozen=True, kw_only=True)
class TaskCertificate(Certificate):
    """What `certify` returns: a certificate for one task, and the posterior that it is about.

    Attributes:
        bound: The upper bound on the error.
        delta: The chance that the bound is wrong.
        terms: Named parts that add up to the bound.
        predictor: In words, the classifier that the bound is about.
        population: In words, the inputs or tasks that it is about, and what it assumes of them.
        vacuous: Whether guessing among the classes would do as well.
        kl: KL(posterior ‖ prior), in nats: how far learning moved from the prior.
        holdout_bound: A simpler certificate to compare with, at the same δ and for its own
            classifier. It is an exact binomial bound for the mean weights of the learner's fit to
            the prior part, or to half of the support if there is no prior part.
        posterior: The certified distribution over weights. `learner.predict` takes it, and uses its
            mean.
        prior: The prior that was chosen from those in the options' `noise`.
        certified: Which rows of the support were certified, as booleans.
    """

    kl: float
    holdout_bound: float
    posterior: Gaussian = field(repr=False)
    prior: Gaussian = field(repr=False)
    certified: np.ndarray = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\nKL {self.kl:.2f}, on {self.certified.sum()} certified examples. "
            f"The hold-out bound, for its own classifier, is {round_up(self.holdout_bound)}."
        )


class Evidence(NamedTuple):
    """What a device works out for one task, for `conclude` to finish in float64.

    `certified` holds features in place of inputs, unless the trunk is random. Then it holds no
    inputs, and `drawn_errors` holds the Monte-Carlo draws. `rows` marks them in the support.
    """

    prior: Gaussian
    posterior: Gaussian
    certified: Examples
    rows: Array
    drawn_errors: Array | None
    holdout_error: Array
    holdout_count: Array


def certify(
    key: Array,
    learner: Learner,
    state: PyTree,
    support: Examples,
    options: CertificateOptions | None = None,
    *,
    seen_inputs: Array | None = None,
) -> TaskCertificate:
    """Learns one task so as to minimise its PAC-Bayes certificate, and returns both.

    It splits the support at random. The *prior part* builds a Gaussian prior over the weights, and
    all normalisation statistics. A posterior is then fitted to the m examples of the *certified
    part*. By default, with r its error on them, the bound is `bounds.catoni_tight`:

        (1 − exp(−c·r − (KL(posterior ‖ prior) + ln(1/δ))/m))/(1 − e⁻ᶜ)

    It covers the *Gibbs classifier*, which draws fresh weights from the posterior for each input.
    Call it once for a task: the best of several keys or options is not certified.

    Args:
        key: Seeds the split, the fitting and any Monte-Carlo draws.
        learner: A PAC-Bayes learner, such as `lml` or `scratch` gives.
        state: Its meta-learned state.
        support: The task's examples. Unequal classes count equally in the fit, and are certified on
            an equal number from each.
        options: δ, the split and the form of the bound. Choose them before looking at the task.
        seen_inputs: The `[rows, ...]` inputs that trained `state`. A support that holds one of them
            is refused.

    Raises:
        NoCertificateError: If an assumption doesn't hold.
    """
    options = options or CertificateOptions()
    learner = check_certifiable(learner, support, options)
    if seen_inputs is not None:
        check_unseen(support, seen_inputs)
    check_rows_apart(learner, state, support)
    shape = SplitShape.of(support, options.prior_fraction)
    return conclude(_jitted_evidence(key, learner, state, support, options, shape), options)


def check_certifiable(
    learner: Learner, support: Examples, options: CertificateOptions
) -> PacBayesLearner:
    """The learner, if tasks like `support` can be certified. Otherwise it raises the reason."""
    if not isinstance(learner, PacBayesLearner):
        raise NoCertificateError("This learner has no prior and no posterior to compare.")
    if learner.transductive:
        raise NoCertificateError(
            "With transductive normalisation a prediction depends on the other inputs, so errors "
            "are not independent. Turn it off."
        )
    smallest = check_classes(support)
    if smallest < 1 + (options.prior_fraction > 0):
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
    """The size of the smallest class, if the targets are classes."""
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
    return int(np.asarray(support.memberships()).sum(-2).min())


@jax.default_matmul_precision("highest")
def gather_evidence(
    key: Array,
    learner: PacBayesLearner,
    state: PyTree,
    support: Examples,
    options: CertificateOptions,
    shape: SplitShape,
) -> Evidence:
    """The pure part of `certify`, which can be jitted and mapped across tasks of one `shape`."""
    check_precision(learner, state, support)
    split_key, fit_key, posterior_key, draw_key = jax.random.split(key, 4)
    prior_part, certified = split_support(split_key, support, options.prior_fraction)
    rows = certified.mask
    prior_part, certified = shape.compacted(prior_part, certified)
    learn = partial(prior_centre, fit_key, learner, state, uneven=shape.uneven)
    centre = learn(prior_part, fit=options.fits_prior_part)
    prior, move = minimise_certificate(posterior_key, learner, centre, certified, options)
    posterior = move.apply(prior)

    rival, held_out = centre, certified
    if not options.fits_prior_part:
        trained_on, held_out = split_support(split_key, support, options.prior_fraction or 0.5)
        rival = learn(trained_on, fit=True)
    holdout = mean_weights_error(learner, rival, held_out), held_out.mask.sum()

    if has_random_trunk(learner, options):
        draw = partial(drawn_error, learner=learner, posterior=posterior, examples=certified)
        draws = jax.lax.map(draw, jax.random.split(draw_key, options.draws))
        certified = certified.replace(inputs=None, codes=None)
        return Evidence(prior, posterior, certified, rows, draws, *holdout)
    features = fixed_features(
        learner.model, prior.mean["trunk"], prior.statistics, certified.inputs
    )
    certified = certified.replace(inputs=features, codes=None)
    return Evidence(prior, posterior, certified, rows, None, *holdout)


_jitted_evidence = jax.jit(gather_evidence, static_argnums=(1, 4, 5))


def conclude(evidence: Evidence, options: CertificateOptions) -> TaskCertificate:
    """One task's certificate, computed in float64 from the weights as they are stored."""
    evidence = jax.device_get(evidence)
    wide = jax.tree.map(
        lambda x: x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x, evidence
    )
    with reporting_precision():
        breakdown, kl = jax.device_get(_bound_and_kl(wide, options))
    bound, count = float(breakdown.total), int(evidence.holdout_count)
    if not np.isfinite(bound):
        raise FloatingPointError(
            "The posterior isn't finite. Check the inputs, or lower the learning rates."
        )
    return TaskCertificate(
        bound=bound,
        delta=options.delta,
        terms={
            name: float(breakdown.terms[name])
            for name in ("empirical", "monte_carlo", "complexity")
        },
        predictor=PREDICTOR,
        population=POPULATION,
        vacuous=is_vacuous(bound, evidence.certified.num_classes),
        kl=float(kl),
        holdout_bound=binomial_upper_bound(
            round(float(evidence.holdout_error) * count), count, options.delta
        ),
        posterior=evidence.posterior,
        prior=evidence.prior,
        certified=np.asarray(evidence.rows),
    )


@partial(jax.jit, static_argnums=1)
def _bound_and_kl(evidence: Evidence, options: CertificateOptions) -> PyTree:
    prior, posterior, certified = evidence.prior, evidence.posterior, evidence.certified
    if sampled := evidence.drawn_errors is not None:
        error = jnp.mean(jnp.asarray(evidence.drawn_errors))
    else:
        error = certified.average(
            head_errors(posterior, certified.inputs, certified.targets, nodes=None, rivals=RIVALS)
        )
    random_parts = ("trunk", "head") if sampled else ("head",)
    kl = bounds.gaussian_kl(
        posterior_mean=[posterior.mean[part] for part in random_parts],
        posterior_std=[posterior.std[part] for part in random_parts],
        prior_mean=[prior.mean[part] for part in random_parts],
        prior_std=[prior.std[part] for part in random_parts],
    )
    return options.bound(error=error, kl=kl, num_samples=certified.mask.sum(), sampled=sampled), kl


@contextmanager
def reporting_precision() -> Iterator[None]:
    """Float64, on the CPU where there is one, since a TPU only imitates it."""
    on_cpu: Any = nullcontext()
    with suppress(RuntimeError):
        on_cpu = jax.default_device(jax.local_devices(backend="cpu")[0])
    with jax.enable_x64(True), on_cpu:
        yield


def is_vacuous(bound: float, num_classes: int) -> bool:
    """Whether a bound on the error is no better than guessing."""
    return bound >= 1 - 1 / num_classes


def confidence(delta: float) -> str:
    """1 − δ with all its digits, so that it never reads as more than it is."""
    return f"{1 - Decimal(str(delta)):f}" if delta >= 1e-9 else f"1 − {delta}"


def round_up(bound: float) -> str:
    """Three decimals that are never below the bound."""
    return f"{np.ceil(bound * 1000) / 1000:.3f}"


def check_precision(learner: PacBayesLearner, state: PyTree, support: Examples) -> None:
    """In half precision, rounding swamps a posterior's small moves and depends on the batch."""
    if learner.model is None:
        return
    inputs = support.inputs[:2]
    if jnp.issubdtype(inputs.dtype, jnp.floating):  # The trunk is handed them so.
        inputs = inputs.astype(float)
    measure = partial(measure_features, learner.model, statistics=statistics_of(state))
    if narrow := narrow_floats(measure, state.shared.mean["trunk"], inputs):
        raise NoCertificateError(
            f"The trunk computes in {' and '.join(narrow)}. Certify the same state with a float32 "
            "copy of the learner: dataclasses.replace(learner, model=...)."
        )


def check_rows_apart(learner: Learner, state: PyTree, support: Examples) -> None:
    """Raises if one of our learners has a trunk that mixes the examples of a batch."""
    if isinstance(learner, PacBayesLearner):
        model, params = learner.model, state.shared.mean["trunk"]
    elif isinstance(learner, GradientLearner) and isinstance(learner.base, OnTrunk):
        model, params = learner.base.model, state.weights["trunk"]
    else:
        return
    inputs = np.asarray(support.inputs)[np.asarray(support.mask)]
    if model is not None and mixes_examples(model, params, statistics_of(state), inputs):
        raise NoCertificateError(
            "The trunk's features for one input depend on the others in its batch, so errors are "
            "not independent. Normalise with nn.BatchNorm or MaskedBatchNorm instead."
        )


def check_unseen(support: Examples, seen_inputs: Array) -> None:
    """Raises if a real example is among the inputs that were trained on."""
    inputs, seen = np.asarray(support.inputs), np.asarray(seen_inputs)
    if seen.shape[1:] != inputs.shape[1:] or (seen.dtype.kind == "f") != (inputs.dtype.kind == "f"):
        raise InputError(
            f"seen_inputs has {seen.dtype} rows of shape {seen.shape[1:]}, and the support has "
            f"{inputs.dtype} rows of shape {inputs.shape[1:]}. Give both in the same form."
        )
    real = fingerprints(inputs[np.asarray(support.mask)])
    if shared := np.isin(real, fingerprints(seen.astype(inputs.dtype, copy=False))).sum():
        raise NoCertificateError(
            f"The prior has already seen {shared} of these samples in training, so they can't "
            "certify it. Remove them from the support."
        )
