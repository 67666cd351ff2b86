"""Bounds on the expected generalisation gap, from mutual informations."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds.numerics import Numbers, check_aligned, floats, root
from metalearn.tasks import Breakdown

_LARGEST_SLOPE = 1e12
_SMALLEST_SLOPE = 1e-15


def task_mi_bound(*, information: Numbers, num_samples: Numbers, variance: Numbers) -> Breakdown:
    """Bounds one task's expected gap by what the weights reveal of its samples.

        √(2σ²·I(W; Zᵐ)/m)

    This is Lemma 1 of Jose and Simeone. It bounds |E(test loss − training loss)|: an expectation,
    with no stated probability.

    Args:
        information: I(W; Zᵐ), the mutual information of the learned weights and all m samples, in
            nats.
        variance: σ², the loss's sub-Gaussian variance: (b − a)²/4 for a loss in [a, b].

    Returns:
        The bound, whose one term is `within_task`.
    """
    information, m = floats(information, num_samples)
    return Breakdown.of_sum(within_task=_gap(information / m, variance))


def task_ismi_bound(*, informations: Numbers, variance: Numbers) -> Breakdown:
    """Bounds one task's expected gap by what the weights reveal of each sample alone.

        meanⱼ √(2σ²·I(W; Zⱼ))

    This is the individual-sample bound, Lemma 2 of Jose and Simeone. It bounds |E(test loss −
    training loss)|: an expectation, with no stated probability.

    Args:
        informations: I(W; Zⱼ), the mutual information of the learned weights and sample j, in nats.
            Samples lie along the last axis.
    """
    return Breakdown.of_sum(within_task=jnp.atleast_1d(_gap(informations, variance)).mean(-1))


def mi_bound(*, information: Numbers, num_tasks: Numbers, variance: Numbers) -> Breakdown:
    """Bounds a meta-learner's expected gap by what it reveals of its training tasks.

        √(2σ²·I(U; Z₁:N)/N)

    This is Theorem 1 of Jose and Simeone. It is for separate sets: each training task is scored on
    other examples than it adapted to. It bounds |E(test loss − training loss)|: an expectation,
    with no stated probability.

    Args:
        information: I(U; Z₁:N), the mutual information of the meta-learned parameters and all the
            training tasks' data, in nats.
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

    This is the individual-task bound, Theorem 2 of Jose and Simeone. Like `mi_bound`, it is for
    separate sets. It bounds |E(test loss − training loss)|: an expectation, with no stated
    probability.

    Args:
        informations: I(U; Zᵢ), the mutual information of the meta-learned parameters and task i's
            data, in nats: one for each task, or one number for all.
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

    This is Theorem 3 of Jose and Simeone. It bounds |E(test loss − training loss)|: an expectation,
    with no stated probability.

    Args:
        task_informations: I(W; Zᵐ | τ), between a task's learned weights and its samples, for each
            kind of task.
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

    This is Theorem 4 of Jose and Simeone. It bounds |E(test loss − training loss)|: an expectation,
    with no stated probability.

    The other arguments are those of `itmi_bound` and `joint_mi_bound`, whose terms it has.

    Args:
        sample_informations: I(W; Zⱼ | τ), between a task's learned weights and its sample j, as
            `[kinds of task, samples]`. One column will do if all samples have the same.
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


def sub_gaussian_inverse_dual(*, information: Numbers, variance: Numbers) -> Array:
    """The gap that an information y allows, for a sub-Gaussian loss such as a bounded one.

        √(2σ²y), for ψ(λ) = σ²λ²/2

    This is `inverse_dual` in closed form, where σ² is the `variance`.
    """
    information, variance = floats(information, variance)
    return root(2 * variance * information)


def sub_gamma_inverse_dual(*, information: Numbers, variance: Numbers, scale: Numbers) -> Array:
    """The gap that an information y allows, for a sub-gamma loss such as a squared Gaussian.

        √(2σ²y) + c·y, for ψ(λ) = σ²λ²/(2(1 − cλ)) below λ = 1/c

    This is `inverse_dual` in closed form, where σ² is the `variance` and c the `scale`.
    """
    information, scale = floats(information, scale)
    gaussian = sub_gaussian_inverse_dual(information=information, variance=variance)
    return gaussian + scale * jnp.where(jnp.isinf(information) & (scale == 0), 0, information)


def sub_exponential_inverse_dual(
    *, information: Numbers, variance: Numbers, lambda_max: Numbers
) -> Array:
    """The gap that an information y allows, for a loss with ψ(λ) = σ²λ²/2 below λ_max.

        √(2σ²y) if 2y ≤ σ²·λ_max², and otherwise y/λ_max + σ²·λ_max/2

    This is `inverse_dual` in closed form, where σ² is the `variance`.
    """
    y, variance, limit = floats(information, variance, lambda_max)
    gaussian = sub_gaussian_inverse_dual(information=y, variance=variance)
    return jnp.where(2 * y <= variance * limit**2, gaussian, y / limit + variance * limit / 2)


def inverse_dual(
    psi: Callable[[Array], Array], *, information: Numbers, lambda_max: Numbers = _LARGEST_SLOPE
) -> Array:
    """The gap that an information y allows, for a loss with any given tail.

        inf over 0 < λ < λ_max of (y + ψ(λ))/λ

    This inverse Legendre dual takes the place of √(2σ²y) in a mutual-information bound. See Lemmas
    A1 and A2 of Jose and Simeone.

    It is found by bisection. Every λ gives an upper bound, so the search can only err on the safe
    side. Gradients reach `information`, `lambda_max` and whatever ψ closes over.

    Args:
        psi: ψ, a convex scalar function with ψ(0) = ψ′(0) = 0 that bounds the centred loss's
            cumulant generating function. For test loss minus training loss, it must bound the lower
            tail.
        information: y, in nats: a mutual information, over any count that the bound divides it by.
    """
    y, limit = floats(information, lambda_max)
    return jnp.vectorize(partial(_minimum, psi))(y, jnp.minimum(limit, _LARGEST_SLOPE))


def _minimum(psi: Callable[[Array], Array], y: Array, limit: Array) -> Array:
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        value, slope = jax.value_and_grad(psi)(middle)
        falling = middle * slope - value < y
        return jax.lax.stop_gradient(
            (jnp.where(falling, middle, low), jnp.where(falling, high, middle))
        )

    bracket = jax.lax.stop_gradient((jnp.full_like(limit, _SMALLEST_SLOPE), limit))
    low, high = jax.lax.fori_loop(0, 80, halve, bracket)
    # At an inner minimum λ's own movement doesn't matter. At the limit, λ moves with it.
    best = jnp.where(high == limit, limit * jax.lax.stop_gradient(low / limit), low)
    return (y + psi(best)) / best
