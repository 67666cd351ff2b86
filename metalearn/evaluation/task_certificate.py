"""The PAC-Bayes certificate for one task."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn import bounds
from metalearn.compiling import QUICKLY
from metalearn.evaluation.assumptions import (
    check_certifiable,
    check_precision,
    check_rows_apart,
    check_unseen,
)
from metalearn.evaluation.certificate import (
    POPULATION,
    Certificate,
    each_task,
    is_vacuous,
    own_ways,
    reporting_precision,
    round_up,
)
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
from metalearn.learners import Learner, PacBayesLearner
from metalearn.models.network import fixed_features
from metalearn.tasks import Examples, Gaussian, PyTree, without_rows

PREDICTOR = "the Gibbs classifier of the certified posterior, with fresh weights for each input"
TERMS = ("empirical", "monte_carlo", "complexity")


@dataclass(frozen=True, kw_only=True)
class TaskCertificate(Certificate):
    """What `certify` returns: a `Certificate` for one task, and the posterior that it is about.

    Attributes:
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
) -> Any:
    """Learns one task so as to minimise its PAC-Bayes certificate, and returns both.

    It splits the support at random. The *prior part* builds a Gaussian prior over the weights, and
    all normalisation statistics. A posterior is then fitted to the m examples of the *certified
    part*. By default, with r its error on them, the bound is `bounds.catoni_tight`:

        (1 − exp(−c·r − (KL(posterior ‖ prior) + ln(1/δ))/m))/(1 − e⁻ᶜ)

    It covers the *Gibbs classifier*, which draws fresh weights from the posterior for each input.
    Call it once for a task: the best of several keys or options is not certified.

    Args:
        key: Seeds the split, the fitting and any Monte-Carlo draws.
        learner: A PAC-Bayes learner, such as `lml` or `scratch` gives, or a wrapper that offers
            one as its `pac_bayes`.
        support: The task's examples. Unequal classes count equally in the fit, and are certified on
            an equal number from each. It may be a batch of tasks, which the key is split among.
        options: δ, the split and the form of the bound. Choose them before looking at the task.
        seen_inputs: The `[rows, ...]` inputs that trained `state`. A support that holds one of them
            is refused.

    Returns:
        A `TaskCertificate` or, for a batch, a list. Each is wrong with its own chance δ.

    Raises:
        NoCertificateError: If an assumption doesn't hold.
    """
    options = options or CertificateOptions()
    learner = check_certifiable(learner, state, support, options)
    if seen_inputs is not None:
        check_unseen(support, seen_inputs)
    check_rows_apart(learner, state, support)
    shape = SplitShape.of(support, options.prior_fraction)
    if support.mask.ndim == 1:
        return conclude(_jitted_evidence(key, learner, state, support, options, shape), options)
    evidence = jax.device_get(_evidence_of_each(key, learner, state, support, options, shape))
    return [conclude(each, options) for each in each_task(evidence)]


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


@partial(jax.jit, static_argnums=(1, 4, 5))
def _evidence_of_each(
    key: Array, learner: PacBayesLearner, state: PyTree, supports: Examples, *static: Any
) -> Evidence:
    def gather(state: PyTree, key: Array, support: Examples) -> Evidence:
        return gather_evidence(key, learner, state, support, *static)

    keys = jax.random.split(key, len(supports.mask))
    return learner.map_tasks(Partial(gather, without_rows(state)))(keys, supports)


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
        terms={name: float(breakdown.terms[name]) for name in TERMS},
        predictor=PREDICTOR,
        population=POPULATION,
        vacuous=is_vacuous(bound, own_ways(evidence.certified)),
        kl=float(kl),
        holdout_bound=binomial_upper_bound(
            round(float(evidence.holdout_error) * count), count, options.delta
        ),
        posterior=evidence.posterior,
        prior=evidence.prior,
        certified=np.asarray(evidence.rows),
    )


@partial(jax.jit, static_argnums=1, compiler_options=QUICKLY)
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
