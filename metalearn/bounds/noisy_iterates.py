"""Information, and gap bounds, for Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I) in d = `dim` dimensions.

`step_sizes` are β and `noise_stds` γ: numbers, or one for each step. An information is summed over
the steps given, and multiplied by `repeats`. γ = 0 gives infinity. `mi_bound` turns an information
into a bound on the gap. The two that read the trajectory, and `noisy_reptile_bound`, are this
project's own derivations.
"""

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
    """Σⱼ (d/2)·log1p(βⱼ²·E‖ḡⱼ‖²/(dγⱼ²)), where ḡ is the batch's mean update.

    `second_moments` are expectations: average them over runs first. One run gives an estimate only.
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
) -> Array:
    """Σⱼ (d/2)·log1p(βⱼ²L²/(dγⱼ²)), for updates no longer than L = `clip_norm`."""
    return second_moment_information(
        second_moments=floats(clip_norm)[0] ** 2,
        step_sizes=step_sizes,
        noise_stds=noise_stds,
        dim=dim,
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
    """Σⱼ (bd/2)·log1p(βⱼ²·E[sⱼ²]/(b(b − 1)dγⱼ²)), where s² = Σᵢ‖gᵢ − ḡ‖²/(b − 1).

    The b = `task_batch` tasks of a step must be distinct, and each update gᵢ must depend on its own
    task only. `variances` are expectations, as above. One task has no variance, and gives infinity.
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
) -> Breakdown:
    """Lemma 4: Theorem 1 with `clipped_information`, for any function of the iterates."""
    information = clipped_information(
        clip_norm=clip_norm, step_sizes=step_sizes, noise_stds=noise_stds, dim=dim, repeats=repeats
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
    """Theorem 3 with Lemma 4's argument at both levels, for Reptile on joint sets.

    The inner loop must be plain SGD, with one entry of `inner_step_sizes` ηₜ for each step, updates
    clipped to L = `inner_clip_norm`, and its noise at meta-test too. The outer L is then L·Σηₜ.
    """
    clip_norm, inner_step_sizes, inner_noise_stds = floats(
        inner_clip_norm, inner_step_sizes, inner_noise_stds
    )
    inner_step_sizes, _ = jnp.broadcast_arrays(inner_step_sizes, inner_noise_stds)
    return joint_mi_bound(
        information=clipped_information(
            clip_norm=clip_norm * inner_step_sizes.sum(),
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
) -> Array:
    """The γ for each β at which Lemma 4 equals `bound` after `steps` steps, with γ/β constant.

    >>> shared = dict(clip_norm=1, step_sizes=0.1, dim=50, num_tasks=1000, variance=0.25)
    >>> noise = noise_for_bound(bound=0.2, steps=300, **shared)
    >>> round(float(noisy_iterates_bound(noise_stds=noise, repeats=300, **shared).total), 4)
    0.2
    """
    bound, clip_norm, beta, steps, d, n, variance = floats(
        bound, clip_norm, step_sizes, steps, dim, num_tasks, variance
    )
    per_step = bound**2 * n / (2 * variance * steps)
    # Past this exponent the noise would round to zero, whose bound is infinite.
    return beta * clip_norm / jnp.sqrt(d * jnp.expm1(jnp.minimum(2 * per_step / d, 30)))
