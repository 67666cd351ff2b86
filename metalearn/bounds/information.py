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
    """Bounds one task's expected gap by what the weights reveal of its samples.

        √(2σ²·I(W; Zᵐ)/m)

    This is Lemma 1 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. It bounds |E(test loss − training loss)|: an expectation, with
    no stated probability.

    Args:
        information: I(W; Zᵐ), the mutual information of the learned weights and all m samples, in
            nats.
        num_samples: m, the number of samples in a task.
        variance: σ², the loss's sub-Gaussian variance: (b − a)²/4 for a loss in [a, b].

    Returns:
        The bound, whose one term is `within_task`.
    """
    information, m = floats(information, num_samples)
    return Breakdown.of_sum(within_task=_gap(information / m, variance))


def task_ismi_bound(*, informations: Numbers, variance: Numbers) -> Breakdown:
    """Bounds one task's expected gap by what the weights reveal of each sample alone.

        meanⱼ √(2σ²·I(W; Zⱼ))

    This is the individual-sample bound, Lemma 2 of Jose and Simeone, *Information-Theoretic
    Generalization Bounds for Meta-Learning and Applications*. It bounds |E(test loss − training
    loss)|: an expectation, with no stated probability.

    Args:
        informations: I(W; Zⱼ), the mutual information of the learned weights and sample j, in nats.
            Samples lie along the last axis.
        variance: σ², the loss's sub-Gaussian variance: (b − a)²/4 for a loss in [a, b].

    Returns:
        The bound, whose one term is `within_task`.
    """
    return Breakdown.of_sum(within_task=jnp.atleast_1d(_gap(informations, variance)).mean(-1))


def mi_bound(*, information: Numbers, num_tasks: Numbers, variance: Numbers) -> Breakdown:
    """Bounds a meta-learner's expected gap by what it reveals of its training tasks.

        √(2σ²·I(U; Z₁:N)/N)

    This is Theorem 1 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. It is for separate sets: each training task is scored on other
    examples than it adapted to. It bounds |E(test loss − training loss)|: an expectation, with no
    stated probability.

    Args:
        information: I(U; Z₁:N), the mutual information of the meta-learned parameters and all the
            training tasks' data, in nats.
        num_tasks: N, the number of training tasks.
        variance: σ², the sub-Gaussian variance of a task's mean loss. For a loss from a to b, it is
            (b − a)²/4.

    Returns:
        The bound, whose one term is `environment`.

    Examples:
        >>> float(mi_bound(information=2, num_tasks=4, variance=0.25).total)
        0.5
    """
    information, n = floats(information, num_tasks)
    return Breakdown.of_sum(environment=_gap(information / n, variance))


def itmi_bound(*, informations: Numbers, variance: Numbers) -> Breakdown:
    """Bounds a meta-learner's expected gap by what it reveals of each task alone.

        meanᵢ √(2σ²·I(U; Zᵢ))

    This is the individual-task bound, Theorem 2 of Jose and Simeone, *Information-Theoretic
    Generalization Bounds for Meta-Learning and Applications*. Like `mi_bound`, it is for separate
    sets. It bounds |E(test loss − training loss)|: an expectation, with no stated probability.

    Args:
        informations: I(U; Zᵢ), the mutual information of the meta-learned parameters and task i's
            data, in nats: one for each task, or one number for all.
        variance: σ², the sub-Gaussian variance of a task's mean loss. For a loss from a to b, it is
            (b − a)²/4.

    Returns:
        The bound, whose one term is `environment`.
    """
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
    """`mi_bound` for joint sets, where a training task is scored on the examples it adapted to.

    It adds `task_mi_bound`, averaged over the kinds of task τ:

        √(2σ²·I(U; Z₁:N)/N) + E_τ √(2δ_τ²·I(W; Zᵐ | τ)/m)

    This is Theorem 3 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. It bounds |E(test loss − training loss)|: an expectation, with
    no stated probability.

    Args:
        information: I(U; Z₁:N), the mutual information of the meta-learned parameters and all the
            training tasks' data, in nats.
        num_tasks: N, the number of training tasks.
        variance: σ², the sub-Gaussian variance of a task's mean loss. For a loss from a to b, it is
            (b − a)²/4.
        task_informations: I(W; Zᵐ | τ), between a task's learned weights and its samples, for each
            kind of task.
        num_samples: m, the number of samples in a task.
        task_variances: δ_τ², the sub-Gaussian variance of one sample's loss: one number, or one for
            each kind of task.
        task_probabilities: The chance of each kind of task. By default they are equally likely.

    Returns:
        The bound, with terms `environment` and `within_task` that add up to it.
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
    """`itmi_bound` for joint sets, where a training task is scored on the examples it adapted to.

    It adds `task_ismi_bound`, averaged over the kinds of task τ:

        meanᵢ √(2σ²·I(U; Zᵢ)) + E_τ meanⱼ √(2δ_τ²·I(W; Zⱼ | τ))

    This is Theorem 4 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. It bounds |E(test loss − training loss)|: an expectation, with
    no stated probability.

    Args:
        informations: I(U; Zᵢ), the mutual information of the meta-learned parameters and task i's
            data, in nats: one for each task, or one number for all.
        variance: σ², the sub-Gaussian variance of a task's mean loss. For a loss from a to b, it is
            (b − a)²/4.
        sample_informations: I(W; Zⱼ | τ), between a task's learned weights and its sample j, as
            `[kinds of task, samples]`. One column will do if all samples have the same.
        task_variances: δ_τ², the sub-Gaussian variance of one sample's loss: one number, or one for
            each kind of task.
        task_probabilities: The chance of each kind of task. By default they are equally likely.

    Returns:
        The bound, with terms `environment` and `within_task` that add up to it.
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
