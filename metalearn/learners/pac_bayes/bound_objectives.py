"""Bounds as training objectives.

Training puts the loss, which may be unbounded, in place of the 0-1 error, and learns posteriors
jointly. So these values are objectives, and never certificates. Each takes a `complexity_weight`
for its two complexity terms: at 1, the objective is the formula itself.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import optax

from metalearn import bounds
from metalearn.learners.pac_bayes.objectives import Objective, ObjectiveInputs
from metalearn.learners.pac_bayes.priors import required_codes
from metalearn.tasks import Breakdown


def bound_objective(
    bound: Callable[..., Breakdown],
    *,
    complexity_weight: float = 1.0,
    hyperprior_std: float = 2000.0,
    delta: float = 0.1,
) -> Objective:
    """Any two-level bound, such as `bounds.ml_pl`, with any tradeoffs bound to it by `partial`.

    The hyperprior is a spherical Gaussian around the shared parameters' first values.
    """

    def objective(batch: ObjectiveInputs) -> Breakdown:
        hyper_kl = bounds.hyper_kl(
            sq_norm=batch.hyper_sq_norm,
            dim=optax.tree.size(batch.shared),
            posterior_std=batch.hyper_std,
            prior_std=hyperprior_std,
        )
        value = bound(
            errors=batch.losses,
            task_kls=batch.task_kls,
            hyper_kl=hyper_kl,
            num_samples=batch.num_samples,
            num_tasks=batch.num_tasks,
            delta=delta,
        )
        return _weighted(value, complexity_weight)

    return objective


def theorem_1_objective(
    *,
    complexity_weight: float = 1.0,
    task_tradeoff: float = 1.0,
    environment_tradeoff: float = 1.0,
    delta: float = 0.1,
) -> Objective:
    """`bounds.ml_a_sound`, for ML-A. The theorem has one σ, for which it takes `weight_std`."""

    def objective(batch: ObjectiveInputs) -> Breakdown:
        value = bounds.ml_a_sound(
            errors=batch.losses,
            sq_distances=batch.mean_sq_distances,
            hyper_sq_norm=batch.hyper_sq_norm,
            num_samples=batch.num_samples,
            dim=optax.tree.size(batch.posteriors.mean) // len(batch.losses),
            weight_std=batch.priors.std["head"].mean(),
            delta=delta,
            task_tradeoff=task_tradeoff,
            environment_tradeoff=environment_tradeoff,
            num_tasks=batch.num_tasks,
        )
        return _weighted(value, complexity_weight)

    return objective


def theorem_2_objective(
    *,
    complexity_weight: float = 1.0,
    code_diameter: float = math.sqrt(2),
    task_tradeoff: float = 1.0,
    environment_tradeoff: float = 1.0,
    delta: float = 0.1,
) -> Objective:
    """`bounds.lml_sound`, for LML's own predictor. Non-negative codes have diameter √2.

    An adapted trunk adds its distances, but not the constant that the noise on its prior costs.
    """

    def objective(batch: ObjectiveInputs) -> Breakdown:
        predictor, support = batch.shared.mean["head"], batch.support
        mean_codes = support.class_means(required_codes(support))
        value = bounds.lml_sound(
            errors=batch.losses,
            sq_distances=batch.mean_sq_distances,
            hyper_sq_norm=batch.hyper_sq_norm,
            spectral_sq_norm=jnp.linalg.eigvalsh(predictor @ predictor.T)[-1],
            class_counts=support.memberships().sum(-2).clip(min=1),
            mean_code_sq_norms=jnp.square(mean_codes).sum(-1),
            code_diameter=code_diameter,
            row_dim=predictor.shape[1],
            weight_std=batch.priors.std["head"].mean(),
            hyper_std=batch.hyper_std,
            delta=delta,
            task_tradeoff=task_tradeoff,
            environment_tradeoff=environment_tradeoff,
            num_tasks=batch.num_tasks,
        )
        return _weighted(value, complexity_weight)

    return objective


def _weighted(bound: Breakdown, weight: float) -> Breakdown:
    return Breakdown.of_sum(
        loss=bound.terms["empirical"],
        task_complexity=weight * bound.terms["task_complexity"],
        environment_complexity=weight * bound.terms["environment_complexity"],
    )
