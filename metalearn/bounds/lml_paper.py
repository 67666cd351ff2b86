"""The lemmas and theorems of *Localized Meta-Learning*, as printed and as repaired.

The `_printed` forms are not guarantees. The `_sound` forms are this project's own derivations. For
jointly trained posteriors they too are objectives and never certificates. Terms, tradeoffs and
`num_tasks` are as in `catoni_two_level`. `sq_distances` run from each task's posterior mean to its
prior mean under the hyperposterior's mean, whose squared norm is `hyper_sq_norm`.
"""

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
    """Lemma 1: mean of α‖x − x̄‖ + β·Σ|γᵤ|·‖x̄ − u‖² over one class's points, where x̄ = Σγᵤu.

    It bounds the distance between the class's mean of φ(x) and its mean of Σγᵤφ(u), for any φ that
    is (α, β) = (`lipschitz`, `smoothness`) Lipschitz smooth. The printed lemma lacks the |γᵤ|.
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
    """Theorem 3: √(Σcᵢ²)·(1 + √(ln(1/δ)/2)), where `sq_differences` is Σcᵢ².

    With probability 1 − δ, a vector is no further than this from its mean, if it is a function of
    independent inputs, and changing the i-th moves it by at most cᵢ.
    """
    sq_differences, delta = floats(sq_differences, delta)
    return root(sq_differences) * (1 + jnp.sqrt(-jnp.log(delta) / 2))


def class_mean_error(
    *, class_counts: Numbers, lipschitz: Numbers, diameter: Numbers, delta: Numbers
) -> Array:
    """Lemma 3: αR/√mₖ·(1 + √(ln(1/δ)/2)) for each class, and each with its own δ.

    It bounds the distance between a class's mean of φ(x) and its expectation, for one fixed φ that
    is α = `lipschitz` Lipschitz, on inputs that are at most R = `diameter` apart.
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
    """Lemma 2: Σₖ (αR/√mₖ·(1 + √(ln(K/δ)/2)) + coding errorₖ)², with terms `per_class`.

    It bounds the squared distance between the expected prior and the coded one, for one fixed
    predictor and not a learned one. The printed lemma has ln(1/δ), which covers only one class.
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
    """Theorem 1, repaired. The terms also give its `hyper_kl` and `task_kls`.

    The noise on the prior's mean costs each task `dim`/2, where equation 39 has 1/2.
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
    """Theorem 2, repaired. The terms also give its `hyper_kl` and `task_kls`.

    `class_counts` and `mean_code_sq_norms` are [tasks, classes]. `spectral_sq_norm` is the square
    of V's largest singular value, and `row_dim` the length of its rows. No two codes may be more
    than `code_diameter` apart, which is √2 for non-negative codes.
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
    """Theorem 1 as printed in equation 3. NOT a guarantee.

    `as_in_proof` gives equation 41, which doesn't divide the confidence terms by σ².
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
        counts=(num_samples, n),
        tradeoffs=(task_tradeoff, environment_tradeoff),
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
    """Theorem 2 as printed in equation 9. NOT a guarantee.

    `as_in_proof` gives equation 35, which doesn't divide the confidence terms by variances.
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
    constants = (lemma_2 + row_dim * counts.shape[1] * hyper_variance) / weight_variance + jnp.log(
        4 * n / delta
    )
    return _printed(
        errors=errors,
        hyper_kl=hyper_sq_norm / (2 * hyper_variance),
        task_costs=sq_distances / weight_variance
        + constants / (1 if as_in_proof else weight_variance),
        environment_cost=jnp.log(2 / delta) / (1 if as_in_proof else 2 * hyper_variance),
        counts=(counts.sum(-1), n),
        tradeoffs=(task_tradeoff, environment_tradeoff),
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
    counts: tuple[Numbers, int],
    tradeoffs: tuple[Numbers, Numbers],
) -> Breakdown:
    m, n, c2, c1 = floats(*counts, *tradeoffs)
    k1, k2 = catoni_factor(c1), catoni_factor(c2)
    return Breakdown.of_sum(
        empirical=k1 * k2 * errors.mean(),
        task_complexity=k1 * k2 / c2 * ((hyper_kl + task_costs) / m).mean(),
        environment_complexity=k1 / (c1 * n) * (hyper_kl + environment_cost),
    )
