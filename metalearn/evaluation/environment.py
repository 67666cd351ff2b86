"""Certificates for an environment: the expected error on a task that is yet to come."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from metalearn import bounds
from metalearn.bounds.divergences import sq_distance
from metalearn.compiling import UNOPTIMISED
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import support_of
from metalearn.errors import InputError
from metalearn.evaluation.assumptions import check_certifiable, check_precision, check_rows_apart
from metalearn.evaluation.certificate import (
    Certificate,
    NoCertificateError,
    is_vacuous,
    own_class_sizes,
    reporting_precision,
)
from metalearn.evaluation.gibbs import drawn_error
from metalearn.evaluation.likeness import labels_of
from metalearn.evaluation.posterior import (
    CertificateOptions,
    SplitShape,
    minimise_certificate,
    prior_centre,
    split_support,
)
from metalearn.learners import PacBayesLearner, PacBayesState
from metalearn.learners.interface import task_keys
from metalearn.platforms import whole_blocks
from metalearn.tasks import Breakdown, Task, placed, standard_normal_like, without_rows
from metalearn.training.hosts import to_host

_HEADS_AT_A_TIME, _TRUNKS_AT_A_TIME = 100, 8
_ADAPTED = "what the learner adapts to the episode's support, as it was scored"


def certify_heldout_tasks(
    errors: ArrayLike, *, ways: int, delta: float = 0.05, num_models: int = 1
) -> Certificate:
    """Certifies any method's expected error on new episodes from one pool of held-out classes.

    The formula is `bounds.heldout_tasks`.

    Args:
        errors: `[episodes]`, the error on the queries of each independent episode of the held-out
            classes.
        num_models: The number of models or settings that were compared on these same episodes.
    """
    errors = _checked_errors(errors, delta, num_models)
    with reporting_precision():
        bound = bounds.heldout_tasks(
            error=errors.mean(), num_tasks=errors.size, delta=delta, num_models=num_models
        )
    return _certificate(
        bound, delta, ways, _ADAPTED, "new episodes from the same pool of held-out classes"
    )


def certify_unseen_classes(
    errors: ArrayLike, *, ways: int, num_classes: int, delta: float = 0.05, num_models: int = 1
) -> Certificate:
    """Certifies any method's expected error on classes never seen, if classes are drawn i.i.d.

    The formula is `bounds.unseen_classes`. The pool's classes must not have been tuned on.

    The other arguments are those of `certify_heldout_tasks`.

    Args:
        num_classes: The number of held-out classes that the episodes were drawn from.
    """
    errors = _checked_errors(errors, delta, num_models)
    if num_classes < ways:
        raise InputError(f"A pool of {num_classes} classes has no {ways}-way episode.")
    with reporting_precision():
        bound = bounds.unseen_classes(
            error=errors.mean(),
            num_tasks=errors.size,
            num_classes=num_classes,
            ways=ways,
            delta=delta / num_models,
        )
    population = "episodes of unseen classes, if all classes are independent draws from one source"
    return _certificate(bound, delta, ways, _ADAPTED, population)


def certify_environment(
    key: Array,
    learner: PacBayesLearner,
    state: PacBayesState,
    tasks: Task | TaskSource,
    options: CertificateOptions | None = None,
    *,
    hyper_std: float | None = None,
    draws: int = 2000,
    progress: Callable[[int], None] = lambda done: None,
) -> Certificate:
    """Certifies the expected error on new episodes of the training classes, from those trained on.

    The formula is `bounds.environment_kl_kl`, which needs one fixed way to learn every task. So the
    stored posteriors are never used. Each draw takes one task, adds noise to the shared parameters
    (the *hyperposterior*), and reruns `certify`'s learning. A fifth of δ pays for the draws.

    The bound grows with the shared parameters' distance from `state.centre`, the mean of the
    *hyperprior*. So it is vacuous unless that is a model learned from other tasks. If it would be
    vacuous even with no error, no draw is made.

    Args:
        state: The trained state. `state.centre` must not depend on `tasks`.
        tasks: Independent tasks: a batch of all of them, or a source of `learner.num_tasks`. For a
            learner with no such number, only a source's first task counts.
        options: How each task is learned, as for `certify`, with a `kl_cap` of 10 if they have
            none. Fix them beforehand, and the next two as well.
        hyper_std: The standard deviation of the hyperprior and the hyperposterior. By default the
            learner's.
    """
    options = options or CertificateOptions()
    kl_cap = options.kl_cap or 10.0
    options = replace(options, kl_cap=kl_cap)
    hyper_std = learner.hyper_std if hyper_std is None else hyper_std
    if not hyper_std > 0:
        raise NoCertificateError(
            "A hyperposterior with no noise has an infinite KL. Raise hyper_std."
        )
    if draws < 1:
        raise InputError(f"draws must be at least 1, not {draws}.")
    if isinstance(tasks, TaskSource):
        draw = jax.jit(TaskSource.tasks, compiler_options=UNOPTIMISED)
        count = learner.num_tasks or 1
        varies = isinstance(tasks.ways, tuple) or isinstance(tasks.shots, tuple)
        some = to_host(draw(tasks, np.arange(1)).support)
        supports = to_host(labels_of(tasks, count).support) if varies else some
    else:
        count, some, supports = len(tasks.id), tasks.support, tasks.support
    learner = check_certifiable(learner, state, supports, options)
    first = jax.tree.map(lambda leaf: leaf[0], some)
    check_precision(learner, state, first)
    check_rows_apart(learner, state, first)
    shape = SplitShape.of(supports, options.prior_fraction)
    # Guessing among this many classes errs as often as it does on these tasks, on average.
    ways = statistics.harmonic_mean(map(len, own_class_sizes(supports)))
    shared, centre = jax.tree.map(np.float64, to_host((state.shared, state.centre)))

    def certificate(error: float, kl: float) -> Certificate:
        with reporting_precision():
            bound = bounds.environment_kl_kl(
                errors=[error],
                task_kls=[kl + math.log(len(options.noise))],
                hyper_kl=sq_distance(shared, centre) / (2 * hyper_std**2),
                num_samples=[shape.certified],
                num_tasks=count,
                delta=0.8 * options.delta,
            )
        predictor = (
            f"the Gibbs classifier that `certify` learns with a KL cap of {kl_cap:g}, "
            "under shared parameters drawn from the hyperposterior"
        )
        population = (
            "new episodes from the pool of training classes, each scored on all of its classes' "
            "examples outside the prior part"
        )
        return _certificate(bound, options.delta, ways, predictor, population)

    if certificate(0.0, 0.0).vacuous:
        worst = certificate(1.0, kl_cap)
        return replace(worst, terms={"environment_complexity": worst.bound})
    draw_key, split_keys = task_keys(key, jnp.arange(count))
    keys, blocks = jax.random.split(draw_key, draws), []
    size = min(draws, _HEADS_AT_A_TIME if learner.model is None else _TRUNKS_AT_A_TIME)
    given = placed(learner.map_tasks, (split_keys, without_rows(state), tasks))
    for rows in whole_blocks(draws, size):
        blocks.append(to_host(_draws(keys[rows], *given, hyper_std, learner, options, shape)))
        progress(int(rows[-1]) + 1)
    errors, kls = np.concatenate(blocks, axis=1)[:, :draws]
    means = np.array([np.mean(errors, dtype=np.float64), np.mean(kls, dtype=np.float64) / kl_cap])
    with reporting_precision():
        budget = math.log(1 / (0.1 * options.delta)) / draws
        error, kl_share = bounds.kl_inverse(error=means.clip(max=1), budget=budget).tolist()
    result = certificate(error, kl_share * kl_cap)
    sampled = {"empirical": float(means[0]), "monte_carlo": error - float(means[0])}
    return replace(result, terms=result.terms | sampled)


def drawn_state(key: Array, state: PacBayesState, hyper_std: float) -> PacBayesState:
    """The state, with its shared parameters drawn from the hyperposterior."""
    noise = standard_normal_like(key, state.shared)
    return state._replace(shared=optax.tree.add_scale(state.shared, hyper_std, noise))


@partial(jax.jit, static_argnums=(5, 6, 7))
@jax.default_matmul_precision("highest")
def _draws(
    keys: Array,
    split_keys: Array,
    state: PacBayesState,
    tasks: Task | TaskSource,
    hyper_std: float,
    learner: PacBayesLearner,
    options: CertificateOptions,
    shape: SplitShape,
) -> tuple[Array, Array]:
    """An error and a KL for each key.

    A task's split is the same in every draw, so its certified samples never reach a prior.
    """

    def draw(
        split_keys: Array,
        state: PacBayesState,
        tasks: Task | TaskSource,
        hyper_std: float,
        key: Array,
    ) -> tuple[Array, Array]:
        hyper_key, index_key, fit_key, posterior_key, error_key = jax.random.split(key, 5)
        index = jax.random.randint(index_key, (), 0, len(split_keys))
        prior_part, certified = shape.compacted(
            *split_support(split_keys[index], support_of(tasks, index), options.prior_fraction)
        )
        centre = prior_centre(
            fit_key,
            learner,
            drawn_state(hyper_key, state, hyper_std),
            prior_part,
            fit=options.fits_prior_part,
            uneven=shape.uneven,
        )
        prior, move = minimise_certificate(posterior_key, learner, centre, certified, options)
        return drawn_error(error_key, learner, move.apply(prior), certified), move.kl()

    return learner.map_tasks(Partial(draw, split_keys, state, tasks, hyper_std))(keys)


def _checked_errors(errors: ArrayLike, delta: float, num_models: int) -> np.ndarray:
    errors = np.asarray(errors, np.float64)
    if errors.ndim != 1 or errors.size == 0 or not ((errors >= 0) & (errors <= 1)).all():
        raise InputError("Give one error from 0 to 1 for each held-out episode.")
    if not 0 < delta < 1:
        raise InputError(f"delta must be between 0 and 1, not {delta}.")
    if not num_models >= 1:
        raise InputError(f"num_models must be at least 1, not {num_models}.")
    return errors


def _certificate(
    bound: Breakdown, delta: float, ways: float, predictor: str, population: str
) -> Certificate:
    if not math.isfinite(total := float(bound.total)):
        raise FloatingPointError(
            "The bound isn't finite. Check the inputs, or lower the learning rates."
        )
    return Certificate(
        bound=total,
        delta=delta,
        terms={name: float(value) for name, value in bound.terms.items()},
        predictor=predictor,
        population=population,
        vacuous=is_vacuous(total, ways),
    )
