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
    """Makes a bound on new tasks' error into an objective to train on.

    Training puts its loss in place of the 0-1 error, and learns the posteriors jointly with the
    prior. So the value is never a certificate.

    Args:
        bound: A function with the arguments of `bounds.ml_pl`. Bind any others with
            `functools.partial`.
        complexity_weight: Multiplies the bound's two complexity terms. At 1 the objective is the
            formula itself. The command line's default is 3 for ML-AM, and 0.003 for ML-PL.
        hyperprior_std: The standard deviation of the shared parameters' own prior, a Gaussian
            around their first values.
        delta: The δ in the bound's formula.

    Returns:
        An objective for a PAC-Bayes learner, with terms `loss`, `task_complexity` and
            `environment_complexity`.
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
    """`bounds.ml_a_sound` as an objective for `ml_a`.

    That is the repaired Theorem 1 of *Localized Meta-Learning: A PAC-Bayes Analysis for
    Meta-Learning Beyond Global Prior*. It has one σ, for which it takes the learner's `weight_std`.
    Training puts its loss in place of the 0-1 error, and learns the posteriors jointly with the
    prior. So the value is never a certificate.

    Args:
        complexity_weight: Multiplies the bound's two complexity terms. At 1 the objective is the
            formula itself.
        task_tradeoff: c₂, Catoni's constant within a task: see `bounds.catoni_two_level`.
        environment_tradeoff: c₁, Catoni's constant across tasks.
        delta: The δ in the bound's formula.

    Returns:
        An objective for a PAC-Bayes learner, with terms `loss`, `task_complexity` and
            `environment_complexity`.
    """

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
    """`bounds.lml_sound` as an objective for `lml`, with its own prior predictor.

    That is the repaired Theorem 2 of *Localized Meta-Learning: A PAC-Bayes Analysis for
    Meta-Learning Beyond Global Prior*. An adapted trunk adds its distances, but not the constant
    that the noise on its prior costs. Training puts its loss in place of the 0-1 error, and learns
    the posteriors jointly with the prior. So the value is never a certificate.

    Args:
        complexity_weight: Multiplies the bound's two complexity terms. At 1 the objective is the
            formula itself.
        code_diameter: The largest distance between two codes. It is √2 for non-negative codes.
        task_tradeoff: c₂, Catoni's constant within a task: see `bounds.catoni_two_level`.
        environment_tradeoff: c₁, Catoni's constant across tasks.
        delta: The δ in the bound's formula.

    Returns:
        An objective for a PAC-Bayes learner, with terms `loss`, `task_complexity` and
            `environment_complexity`.
    """

    def objective(batch: ObjectiveInputs) -> Breakdown:
        predictor, support = batch.shared.mean["head"], batch.support
        if support.class_mask is not None:
            raise ValueError("Theorem 2 has one number of classes, so tasks can't vary in ways.")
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
