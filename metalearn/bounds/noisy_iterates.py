"""Information, and bounds on the gap, for a meta-learner that takes noisy steps."""

import jax.numpy as jnp
from jax import Array

from metalearn.bounds.information import joint_mi_bound, mi_bound
from metalearn.bounds.numerics import Numbers, check_aligned, floats
from metalearn.tasks import Breakdown


def second_moment_information(
    *,
    second_moments: Numbers,
    step_sizes: Numbers,
    noise_stds: Numbers,
    dim: Numbers,
    repeats: Numbers = 1,
) -> Array:
    """Bounds what noisy steps reveal of the training tasks, by their updates' mean size.

        Σⱼ (d/2)·log1p(βⱼ²·E‖ḡⱼ‖²/(dγⱼ²))

    The weights follow Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I), as in `metalearn.noisy`. ḡⱼ is G at step j:
    the mean of the batch's updates. This is this project's own derivation: the proof behind
    `clipped_information`, with E‖ḡ‖² for L².

    The other arguments are those of `clipped_information`.

    Args:
        second_moments: E‖ḡⱼ‖² for each step. These are expectations, so average them over runs
            first. One run gives only an estimate.

    Returns:
        An information in nats, for `mi_bound`.
    """
    moments, beta, gamma, d, repeats = floats(second_moments, step_sizes, noise_stds, dim, repeats)
    check_aligned(second_moments=moments, step_sizes=beta, noise_stds=gamma)
    if moments.squeeze().ndim > 1:
        raise ValueError(f"Give one mean over runs for each step, not shape {moments.shape}.")
    noisy = gamma > 0
    ratio = jnp.square(beta / jnp.where(noisy, gamma, 1)) * jnp.where(beta == 0, 0, moments) / d
    per_step = jnp.where(noisy, d / 2 * jnp.log1p(ratio), jnp.where(beta == 0, 0, jnp.inf))
    return jnp.where(repeats == 0, 0, per_step.sum()) * repeats


def clipped_information(
    *,
    clip_norm: Numbers,
    step_sizes: Numbers,
    noise_stds: Numbers,
    dim: Numbers,
    repeats: Numbers = 1,
    task_batch: Numbers = 1,
) -> Array:
    """Bounds what noisy steps reveal of the training tasks, by their updates' largest size.

        Σⱼ (bⱼd/2)·log1p(βⱼ²L²/(bⱼ²dγⱼ²))

    The weights follow Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I), as in `metalearn.noisy`. With b = 1 this is
    the information in Lemma 4 of Jose and Simeone. With the real batch it bounds Σᵢ I(U; Zᵢ), for
    their Theorem 2, if each update depends on its own task and on earlier noised steps alone.

    Args:
        clip_norm: L, the longest that a task's update may be.
        step_sizes: β, the step size: one number, or one for each step.
        noise_stds: γ, the standard deviation of the noise on each weight: one number, or one for
            each step. Zero gives infinity.
        dim: d, the number of meta-learned weights.
        repeats: Multiplies the sum over steps. With single numbers for the rest, it is the number
            of steps.
        task_batch: b, the number of distinct tasks in a step: one number, or one for each step.
            The default of 1 gives Lemma 4, which holds for any batch.

    Returns:
        An information in nats, for `mi_bound`.
    """
    limit, b, d = floats(clip_norm, task_batch, dim)
    check_aligned(task_batch=b, step_sizes=floats(step_sizes)[0], noise_stds=floats(noise_stds)[0])
    # b channels, each with a signal of L/b, are one of b·d dimensions.
    return second_moment_information(
        second_moments=limit**2 / b,
        step_sizes=step_sizes,
        noise_stds=noise_stds,
        dim=b * d,
        repeats=repeats,
    )


def task_variance_information(
    *,
    variances: Numbers,
    task_batch: Numbers,
    step_sizes: Numbers,
    noise_stds: Numbers,
    dim: Numbers,
    repeats: Numbers = 1,
) -> Array:
    """Bounds what noisy steps reveal of the training tasks, by how much their updates differ.

        Σⱼ (bd/2)·log1p(βⱼ²·E[sⱼ²]/(b(b − 1)dγⱼ²)), where s² = Σᵢ‖gᵢ − ḡ‖²/(b − 1)

    The weights follow Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I), as in `metalearn.noisy`. G is ḡ, the mean
    of b tasks' updates gᵢ. A step's tasks must be distinct, and each gᵢ must depend on its own task
    only. This is this project's own derivation.

    The other arguments are those of `clipped_information`.

    Args:
        variances: E[sⱼ²] for each step. These are expectations, so average them over runs first.
            One run gives only an estimate.
        task_batch: b, the number of tasks in a step. One task has no variance, and gives infinity.

    Returns:
        An information in nats, for `mi_bound`.
    """
    variances, b, d = floats(variances, task_batch, dim)
    # This is the second-moment formula in b·d dimensions, with a signal of s²/(b − 1).
    information = second_moment_information(
        second_moments=variances / jnp.maximum(b - 1, 1),
        step_sizes=step_sizes,
        noise_stds=noise_stds,
        dim=b * d,
        repeats=repeats,
    )
    return jnp.where((b >= 2).all(), information, jnp.inf)


def noisy_iterates_bound(
    *,
    clip_norm: Numbers,
    step_sizes: Numbers,
    noise_stds: Numbers,
    dim: Numbers,
    num_tasks: Numbers,
    variance: Numbers,
    repeats: Numbers = 1,
    task_batch: Numbers = 1,
) -> Breakdown:
    """Bounds the expected gap of a meta-learner that takes clipped, noisy steps.

        √((2σ²/N)·Σⱼ (bⱼd/2)·log1p(βⱼ²L²/(bⱼ²dγⱼ²)))

    The weights follow Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I), as in `metalearn.noisy`. The output may be
    any function of these iterates. It is `mi_bound` of `clipped_information`, for separate sets.
    With b = 1 it is Lemma 4 of Jose and Simeone. With the real batch it follows from their Theorem
    2, and is about √b times smaller. It bounds |E(test loss − training loss)|: an expectation, with
    no stated probability.

    Its arguments are those of `clipped_information` and `mi_bound`, whose term it has.
    """
    information = clipped_information(
        clip_norm=clip_norm,
        step_sizes=step_sizes,
        noise_stds=noise_stds,
        dim=dim,
        repeats=repeats,
        task_batch=task_batch,
    )
    return mi_bound(information=information, num_tasks=num_tasks, variance=variance)


def noisy_reptile_bound(
    *,
    inner_clip_norm: Numbers,
    inner_step_sizes: Numbers,
    inner_noise_stds: Numbers,
    step_sizes: Numbers,
    noise_stds: Numbers,
    dim: Numbers,
    num_tasks: Numbers,
    num_samples: Numbers,
    variance: Numbers,
    task_variance: Numbers,
    repeats: Numbers = 1,
) -> Breakdown:
    """Bounds the expected gap of Reptile on joint sets, with noise in both of its loops.

    It is `noisy_iterates_bound` with L·Σηₜ as the longest update, plus

        √((2δ²/m)·Σₜ (d/2)·log1p(ηₜ²L²/(dρₜ²)))

    The inner loop must be plain SGD, and keep its noise on new tasks too. This is this project's
    own derivation, from Theorem 3 and Lemma 4 of Jose and Simeone. It bounds |E(test loss −
    training loss)|: an expectation, with no stated probability.

    The other arguments are those of `noisy_iterates_bound`, for the outer steps.

    Args:
        inner_clip_norm: L, the longest that a gradient within a task may be.
        inner_step_sizes: ηₜ, with one entry for each step within a task.
        inner_noise_stds: ρₜ, the standard deviation of those steps' noise.
        task_variance: δ², the sub-Gaussian variance of one sample's loss.

    Returns:
        The bound, with terms `environment` and `within_task` that add up to it.
    """
    clip_norm, inner_step_sizes, inner_noise_stds = floats(
        inner_clip_norm, inner_step_sizes, inner_noise_stds
    )
    inner_step_sizes, _ = jnp.broadcast_arrays(inner_step_sizes, inner_noise_stds)
    return joint_mi_bound(
        information=clipped_information(
            clip_norm=clip_norm * jnp.abs(inner_step_sizes).sum(),
            step_sizes=step_sizes,
            noise_stds=noise_stds,
            dim=dim,
            repeats=repeats,
        ),
        task_informations=clipped_information(
            clip_norm=clip_norm, step_sizes=inner_step_sizes, noise_stds=inner_noise_stds, dim=dim
        ),
        num_tasks=num_tasks,
        num_samples=num_samples,
        variance=variance,
        task_variances=task_variance,
    )


def noise_for_bound(
    *,
    bound: Numbers,
    clip_norm: Numbers,
    step_sizes: Numbers,
    steps: Numbers,
    dim: Numbers,
    num_tasks: Numbers,
    variance: Numbers,
    task_batch: Numbers = 1,
) -> Array:
    """The noise at which `noisy_iterates_bound` reaches a wanted value.

        γ = β·L/(b·√(d·(exp(bound²·N/(σ²·steps·b·d)) − 1)))

    It solves Theorem 2's bound, and Lemma 4 with b = 1, for a constant ratio γ/β. Both hold, so it
    gives the lower noise.

    The other arguments are those of `noisy_iterates_bound`.

    Args:
        bound: The wanted bound on the expected gap.
        steps: The number of steps after which the bound should have that value.

    Returns:
        γ, the noise's standard deviation, for each β given.

    Examples:
        >>> shared = dict(clip_norm=1, step_sizes=0.1, dim=50, num_tasks=1000, variance=0.25)
        >>> noise = noise_for_bound(bound=0.2, steps=300, **shared)
        >>> round(float(noisy_iterates_bound(noise_stds=noise, repeats=300, **shared).total), 4)
        0.2
    """
    bound, clip_norm, beta, steps, d, n, variance, batch = floats(
        bound, clip_norm, step_sizes, steps, dim, num_tasks, variance, task_batch
    )
    exponent = bound**2 * n / (variance * steps * d)

    def noise(b: Array | int) -> Array:
        # Past this exponent the noise would round to zero, whose bound is infinite.
        return beta * clip_norm / (b * jnp.sqrt(d * jnp.expm1(jnp.minimum(exponent / b, 30))))

    return jnp.minimum(noise(1), noise(batch))
