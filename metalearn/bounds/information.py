"""Bounds on the expected generalisation gap, from mutual informations in nats.

They are from Jose and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning and
Applications*. Each bounds |E(test loss − training loss)|, in expectation and not with a stated
probability. A `variance` is the loss's sub-Gaussian σ²: (b − a)²/4 for a loss in [a, b].

The terms `environment` and `within_task` add up to the total.
"""

import jax.numpy as jnp
from jax import Array

from metalearn.bounds.legendre import sub_gaussian_inverse_dual
from metalearn.bounds.numerics import Numbers, check_aligned, floats
from metalearn.tasks import Breakdown


def task_mi_bound(*, information: Numbers, num_samples: Numbers, variance: Numbers) -> Breakdown:
    """Lemma 1, for one task: √(2σ²·I(W; Zᵐ)/m)."""
    information, m = floats(information, num_samples)
    return Breakdown.of_sum(within_task=_gap(information / m, variance))


def task_ismi_bound(*, informations: Numbers, variance: Numbers) -> Breakdown:
    """Lemma 2, for one task: the mean of √(2σ²·I(W; Zⱼ)) over samples, along the last axis."""
    return Breakdown.of_sum(within_task=jnp.atleast_1d(_gap(informations, variance)).mean(-1))


def mi_bound(*, information: Numbers, num_tasks: Numbers, variance: Numbers) -> Breakdown:
    """Theorem 1, for separate within-task sets: √(2σ²·I(U; Z₁:N)/N).

    >>> float(mi_bound(information=2, num_tasks=4, variance=0.25).total)
    0.5
    """
    information, n = floats(information, num_tasks)
    return Breakdown.of_sum(environment=_gap(information / n, variance))


def itmi_bound(*, informations: Numbers, variance: Numbers) -> Breakdown:
    """Theorem 2, for separate within-task sets: the mean of √(2σ²·I(U; Zᵢ)) over tasks."""
    return Breakdown.of_sum(environment=_gap(informations, variance).mean())


def joint_mi_bound(
    *,
    information: Numbers,
    num_tasks: Numbers,
    variance: Numbers,
    task_informations: Numbers,
    num_samples: Numbers,
    task_variances: Numbers,
    task_probabilities: Numbers | None = None,
) -> Breakdown:
    """Theorem 3, for joint sets: Theorem 1, plus Lemma 1 averaged over the environment.

    `task_informations` holds I(W; Zᵐ | τ) for each kind of task τ. The kinds are equally likely
    unless `task_probabilities` are given.
    """
    across = mi_bound(information=information, num_tasks=num_tasks, variance=variance)
    within = task_mi_bound(
        information=task_informations, num_samples=num_samples, variance=task_variances
    )
    return Breakdown.of_sum(**across.terms, within_task=_expected(within.total, task_probabilities))


def joint_itmi_bound(
    *,
    informations: Numbers,
    variance: Numbers,
    sample_informations: Numbers,
    task_variances: Numbers,
    task_probabilities: Numbers | None = None,
) -> Breakdown:
    """Theorem 4, for joint sets: Theorem 2, plus Lemma 2 averaged over the environment.

    `sample_informations` holds I(W; Zⱼ | τ) as [kinds of task, samples]. One column will do if all
    samples have the same.
    """
    across = itmi_bound(informations=informations, variance=variance)
    samples, variances = floats(sample_informations, task_variances)
    if samples.ndim != 2:
        raise ValueError(
            f"sample_informations must be [kinds of task, samples], not {samples.shape}."
        )
    within = task_ismi_bound(informations=samples, variance=variances[..., None])
    return Breakdown.of_sum(**across.terms, within_task=_expected(within.total, task_probabilities))


def _gap(information: Numbers, variance: Numbers) -> Array:
    return sub_gaussian_inverse_dual(information=information, variance=variance)


def _expected(values: Array, probabilities: Numbers | None) -> Array:
    if probabilities is None:
        return values.mean()
    (chances,) = floats(probabilities)
    check_aligned(task_probabilities=chances, informations=values)
    return (chances * jnp.where(chances == 0, 0, values)).sum()
