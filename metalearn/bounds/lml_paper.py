"""The lemmas and theorems of *Localized Meta-Learning*, as printed and as repaired."""

import chex
import jax.numpy as jnp
from jax import Array

from metalearn.bounds.numerics import (
    Numbers,
    catoni_factor,
    check_aligned,
    check_per_task,
    floats,
    root,
)
from metalearn.bounds.two_level import catoni_two_level
from metalearn.tasks import Breakdown


def coding_error(
    *, points: Numbers, codes: Numbers, anchors: Numbers, lipschitz: Numbers, smoothness: Numbers
) -> Breakdown:
    """Bounds how much is lost by reading one class's points through their codes.

    A point x has a code γ of weights on anchors u, which stands for x̄ = Σγᵤu. The bound is the
    mean over the points of

        α·‖x − x̄‖ + β·Σ|γᵤ|·‖x̄ − u‖²

    It bounds the distance between the class's mean of φ(x) and its mean of Σγᵤφ(u), for any
    function φ with these two constants. This is Lemma 1 of *Localized Meta-Learning*, which lacks
    the |γᵤ| as printed.

    Args:
        points: `[points, width]`, one class's points.
        codes: `[points, anchors]`, their codes, as from `metalearn.coding`.
        anchors: `[anchors, width]`, the reference points that the codes weigh.
        lipschitz: α: φ moves by at most α times the distance that its input moves.
        smoothness: β: φ strays from its tangent by at most β times the squared distance.

    Returns:
        The bound, with terms `reconstruction` and `locality` that add up to it.
    """
    points, codes, anchors, alpha, beta = floats(points, codes, anchors, lipschitz, smoothness)
    chex.assert_shape(codes, (len(points), len(anchors)))
    coded = codes @ anchors
    spread = (jnp.abs(codes) * jnp.square(coded[:, None] - anchors).sum(-1)).sum(-1)
    return Breakdown.of_sum(
        reconstruction=alpha * root(jnp.square(points - coded).sum(-1)).mean(),
        locality=beta * spread.mean(),
    )


def vector_mcdiarmid(*, sq_differences: Numbers, delta: Numbers) -> Array:
    """McDiarmid's inequality for vectors: how far one strays from its mean.

        √(Σcᵢ²)·(1 + √(ln(1/δ)/2))

    It holds with probability 1 − δ for a function of independent inputs, if changing the i-th moves
    the vector by at most cᵢ. This is Theorem 3 of *Localized Meta-Learning*.

    Args:
        sq_differences: Σcᵢ², one number.
    """
    sq_differences, delta = floats(sq_differences, delta)
    return root(sq_differences) * (1 + jnp.sqrt(-jnp.log(delta) / 2))


def class_mean_error(
    *, class_counts: Numbers, lipschitz: Numbers, diameter: Numbers, delta: Numbers
) -> Array:
    """Bounds the distance between each class's mean of φ(x) and its expectation.

        αR/√mₖ·(1 + √(ln(1/δ)/2))

    It holds for one function φ that was fixed beforehand. This is Lemma 3 of *Localized
    Meta-Learning*.

    Args:
        class_counts: `[classes]`, mₖ: each class's number of examples.
        lipschitz: α: φ moves by at most α times the distance that its input moves.
        diameter: R, the largest distance between two inputs.
        delta: δ, the chance that the bound is wrong, for each class on its own.
    """
    counts, alpha, diameter, delta = floats(class_counts, lipschitz, diameter, delta)
    return alpha * diameter * _deviation(counts, delta)


def prior_predictor_error(
    *,
    class_counts: Numbers,
    lipschitz: Numbers,
    diameter: Numbers,
    coding_errors: Numbers,
    delta: Numbers,
) -> Breakdown:
    """Bounds the squared distance between a task's ideal prior and the one predicted from codes.

        Σₖ (αR/√mₖ·(1 + √(ln(K/δ)/2)) + coding errorₖ)²

    The ideal prior has a row for each of the K classes: the class's expectation of φ(x). The bound
    holds for one fixed φ, and not for a learned one. This is Lemma 2 of *Localized Meta-Learning*.
    As printed it has ln(1/δ), which covers only one class.

    The other arguments are those of `class_mean_error`.

    Args:
        coding_errors: `[classes]`, each class's `coding_error`.

    Returns:
        The bound. Its one term, `per_class`, is the array that adds up to it.
    """
    counts, alpha, diameter, errors, delta = floats(
        class_counts, lipschitz, diameter, coding_errors, delta
    )
    chex.assert_rank(counts, 1)
    check_aligned(class_counts=counts, coding_errors=errors)
    sampling = class_mean_error(
        class_counts=counts, lipschitz=alpha, diameter=diameter, delta=delta / len(counts)
    )
    per_class = jnp.square(sampling + errors)
    return Breakdown(per_class.sum(), {"per_class": per_class})


def ml_a_sound(
    *,
    errors: Numbers,
    sq_distances: Numbers,
    hyper_sq_norm: Numbers,
    num_samples: Numbers,
    dim: Numbers,
    weight_std: Numbers,
    delta: Numbers,
    task_tradeoff: Numbers,
    environment_tradeoff: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """The bound for one prior that all tasks share, repaired.

    It is `catoni_two_level` with

        H = S/(2σ²) and KLᵢ = Dᵢ/(2σ²) + d/2

    This is Theorem 1 of *Localized Meta-Learning*, whose equation 39 has 1/2 for d/2. The repair is
    this project's own derivation. For posteriors that were trained jointly with the prior, as this
    library's are, the value is an objective and never a certificate.

    The other arguments are those of `catoni_two_level`.

    Args:
        sq_distances: `[tasks]`, Dᵢ: the squared distance from each task's posterior mean to its
            prior mean, with no noise on the shared parameters.
        hyper_sq_norm: S, the squared distance from the hyperprior's mean to the learned shared
            parameters.
        dim: d, the number of weights in a task's posterior.
        weight_std: σ, the one standard deviation of the priors, the posteriors, the hyperprior and
            the hyperposterior.

    Returns:
        What `catoni_two_level` returns, with the further terms `hyper_kl` and `task_kls`.
    """
    sq_distances, hyper_sq_norm, dim, std = floats(sq_distances, hyper_sq_norm, dim, weight_std)
    kls = {
        "hyper_kl": hyper_sq_norm / (2 * std**2),
        "task_kls": sq_distances / (2 * std**2) + dim / 2,
    }
    bound = catoni_two_level(
        errors=errors,
        num_samples=num_samples,
        delta=delta,
        task_tradeoff=task_tradeoff,
        environment_tradeoff=environment_tradeoff,
        num_tasks=num_tasks,
        hyper_kl=kls["hyper_kl"],
        task_kls=kls["task_kls"],
    )
    return bound.replace(terms=bound.terms | kls)


def lml_sound(
    *,
    errors: Numbers,
    sq_distances: Numbers,
    hyper_sq_norm: Numbers,
    spectral_sq_norm: Numbers,
    class_counts: Numbers,
    mean_code_sq_norms: Numbers,
    code_diameter: Numbers,
    row_dim: Numbers,
    weight_std: Numbers,
    hyper_std: Numbers,
    delta: Numbers,
    task_tradeoff: Numbers,
    environment_tradeoff: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """The bound for a prior G·V that is predicted from each task's codes, repaired.

    G holds each of K classes' mean code gₖ, and V is shared. The bound is `catoni_two_level` with
    H = S/(2σ_v²), and with KLᵢ + ln 2 for each task, where

        KLᵢ = (Dᵢ + d·σ_v²·Σₖ‖gᵢₖ‖² + (‖V‖₂² + d·σ_v²)·Σₖ eᵢₖ²)/σ_w²
        eᵢₖ = code_diameter/√mᵢₖ·(1 + √(ln(4nK/δ)/2))

    This is Theorem 2 of *Localized Meta-Learning*. The repair is this project's own derivation. For
    posteriors that were trained jointly with the prior, as this library's are, the value is an
    objective and never a certificate.

    The other arguments, and the terms, are those of `ml_a_sound`.

    Args:
        spectral_sq_norm: ‖V‖₂², the square of V's largest singular value.
        class_counts: `[tasks, classes]`, mᵢₖ: each class's number of examples in each task.
        mean_code_sq_norms: `[tasks, classes]`, ‖gᵢₖ‖²: the squared length of each class's mean
            code.
        code_diameter: The largest distance between two codes. It is √2 for non-negative codes.
        row_dim: d, the length of a row of the head: the features, and one for the bias.
        weight_std: σ_w, the standard deviation of each task's prior and posterior.
        hyper_std: σ_v, the standard deviation of the hyperprior and the hyperposterior.
    """
    counts, code_norms, diameter, delta = floats(
        class_counts, mean_code_sq_norms, code_diameter, delta
    )
    sq_distances, hyper_sq_norm, spectral = floats(sq_distances, hyper_sq_norm, spectral_sq_norm)
    row_dim, weight_std, hyper_std = floats(row_dim, weight_std, hyper_std)
    (errors,) = floats(errors)
    n = _check_classes(errors, num_tasks, sq_distances, counts, mean_code_sq_norms=code_norms)
    num_classes = counts.shape[1]
    code_errors = jnp.square(diameter * _deviation(counts, delta / (4 * n * num_classes))).sum(-1)
    noise = row_dim * hyper_std**2
    task_kls = (
        sq_distances + noise * code_norms.sum(-1) + (spectral + noise) * code_errors
    ) / weight_std**2
    hyper_kl = hyper_sq_norm / (2 * hyper_std**2)
    # Half of each task's δ went to the codes, which costs its bound another ln 2.
    bound = catoni_two_level(
        errors=errors,
        task_kls=task_kls + jnp.log(2),
        hyper_kl=hyper_kl,
        num_samples=counts.sum(-1),
        delta=delta,
        task_tradeoff=task_tradeoff,
        environment_tradeoff=environment_tradeoff,
        num_tasks=num_tasks,
    )
    return bound.replace(terms=bound.terms | {"hyper_kl": hyper_kl, "task_kls": task_kls})


def ml_a_printed(
    *,
    errors: Numbers,
    sq_distances: Numbers,
    hyper_sq_norm: Numbers,
    num_samples: Numbers,
    weight_std: Numbers,
    delta: Numbers,
    task_tradeoff: Numbers,
    environment_tradeoff: Numbers,
    num_tasks: int | None = None,
    as_in_proof: bool = False,
) -> Breakdown:
    """The bound for one prior that all tasks share, as published. It is NOT a guarantee.

    With H = S/(2σ²) and kⱼ = cⱼ/(1 − exp(−cⱼ)), it is

        k₁k₂·meanᵢ (errorᵢ + (H + Tᵢ)/(c₂mᵢ)) + k₁·(H + ln(2/δ)/σ²)/(c₁n)
        where Tᵢ = Dᵢ/(2σ²) + (1/2 + ln(2n/δ))/σ²

    This is Theorem 1, equation 3, of *Localized Meta-Learning*. `ml_a_sound` repairs it.

    The other arguments are those of `ml_a_sound`, and the terms those of `catoni_two_level`.

    Args:
        as_in_proof: Whether to follow the proof's equation 41, which doesn't divide 1/2 and the
            logarithms by σ².
    """
    errors, sq_distances, hyper_sq_norm, std, delta = floats(
        errors, sq_distances, hyper_sq_norm, weight_std, delta
    )
    n = check_per_task(errors, num_tasks, sq_distances=sq_distances, num_samples=num_samples)
    scale = 1 if as_in_proof else 1 / std**2
    return _printed(
        errors=errors,
        hyper_kl=hyper_sq_norm / (2 * std**2),
        task_costs=sq_distances / (2 * std**2) + scale * (1 / 2 + jnp.log(2 * n / delta)),
        environment_cost=scale * jnp.log(2 / delta),
        m=num_samples,
        n=n,
        c1=environment_tradeoff,
        c2=task_tradeoff,
    )


def lml_printed(
    *,
    errors: Numbers,
    sq_distances: Numbers,
    hyper_sq_norm: Numbers,
    class_counts: Numbers,
    lipschitz: Numbers,
    diameter: Numbers,
    coding_errors: Numbers,
    row_dim: Numbers,
    weight_std: Numbers,
    hyper_std: Numbers,
    delta: Numbers,
    task_tradeoff: Numbers,
    environment_tradeoff: Numbers,
    num_tasks: int | None = None,
    as_in_proof: bool = False,
) -> Breakdown:
    """The bound for a prior predicted from each task's codes, as published. It is NOT a guarantee.

    With K classes, H = S/(2σ_v²) and kⱼ = cⱼ/(1 − exp(−cⱼ)), it is

        k₁k₂·meanᵢ (errorᵢ + (H + Tᵢ)/(c₂mᵢ)) + k₁·(H + ln(2/δ)/(2σ_v²))/(c₁n)
        where Tᵢ = (Dᵢ + (Eᵢ + d·K·σ_v²)/σ_w² + ln(4n/δ))/σ_w²
        and Eᵢ = Σₖ (αR/√mᵢₖ·(1 + √(ln(4n/δ)/2)) + coding errorᵢₖ)²

    This is Theorem 2, equation 9, of *Localized Meta-Learning*. `lml_sound` repairs it.

    The other arguments are those of `lml_sound`, and the terms those of `catoni_two_level`.

    Args:
        lipschitz: α, the Lipschitz constant of the map from an input to a row of the prior.
        diameter: R, the largest distance between two inputs.
        coding_errors: `[tasks, classes]`, each class's `coding_error`.
        as_in_proof: Whether to follow the proof's equation 35, which divides only Dᵢ by the outer
            σ_w², and doesn't divide ln(2/δ).
    """
    counts, alpha, diameter, coding, delta = floats(
        class_counts, lipschitz, diameter, coding_errors, delta
    )
    errors, sq_distances, hyper_sq_norm, row_dim = floats(
        errors, sq_distances, hyper_sq_norm, row_dim
    )
    weight_variance, hyper_variance = (std**2 for std in floats(weight_std, hyper_std))
    n = _check_classes(errors, num_tasks, sq_distances, counts, coding_errors=coding)
    lemma_2 = jnp.square(alpha * diameter * _deviation(counts, delta / (4 * n)) + coding).sum(-1)
    noise = row_dim * counts.shape[1] * hyper_variance
    constants = (lemma_2 + noise) / weight_variance + jnp.log(4 * n / delta)
    environment_cost = jnp.log(2 / delta)
    if not as_in_proof:
        constants /= weight_variance
        environment_cost /= 2 * hyper_variance
    return _printed(
        errors=errors,
        hyper_kl=hyper_sq_norm / (2 * hyper_variance),
        task_costs=sq_distances / weight_variance + constants,
        environment_cost=environment_cost,
        m=counts.sum(-1),
        n=n,
        c1=environment_tradeoff,
        c2=task_tradeoff,
    )


def _check_classes(
    errors: Array, num_tasks: int | None, sq_distances: Array, counts: Array, **per_class: Array
) -> int:
    """n, if the arrays agree on the tasks and on the classes."""
    if counts.ndim != 2:
        raise ValueError(f"class_counts must be [tasks, classes], not {counts.shape}.")
    check_aligned(class_counts=counts, **per_class)
    return check_per_task(errors, num_tasks, sq_distances=sq_distances, class_counts=counts[:, 0])


def _deviation(counts: Array, delta: Array) -> Array:
    """How far the mean of `counts` vectors in a set of diameter 1 strays, but with chance δ."""
    return vector_mcdiarmid(sq_differences=1 / counts, delta=delta)


def _printed(
    *,
    errors: Array,
    hyper_kl: Array,
    task_costs: Array,
    environment_cost: Array,
    m: Numbers,
    n: Numbers,
    c1: Numbers,
    c2: Numbers,
) -> Breakdown:
    m, n, c1, c2 = floats(m, n, c1, c2)
    k1, k2 = catoni_factor(c1), catoni_factor(c2)
    return Breakdown.of_sum(
        empirical=k1 * k2 * errors.mean(),
        task_complexity=k1 * k2 / c2 * ((hyper_kl + task_costs) / m).mean(),
        environment_complexity=k1 / (c1 * n) * (hyper_kl + environment_cost),
    )
