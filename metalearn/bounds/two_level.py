"""PAC-Bayes bounds on the risk of a new task, from n observed tasks."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from metalearn.bounds.numerics import Numbers, catoni_factor, check_per_task, floats
from metalearn.bounds.single_task import catoni, mcallester, seeger, seeger_relaxed
from metalearn.tasks import Breakdown


def ml_pl(
    *,
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """Pentina and Lampert's (2014) bound on the expected error of a new task.

        mean(errors) + (H + ΣKLᵢ + ln(2/δ))/(n√h) + 1/(8√h) + (H + 1/8 + ln(2/δ))/√n

    h is the harmonic mean of the sample counts. The total is a certificate only if the loss lies in
    [0, 1] and one fixed procedure made every posterior from its prior and its samples.

    Args:
        errors: `[tasks]`, each training task's Gibbs error on its own samples, averaged over the
            hyperposterior.
        task_kls: `[tasks]`, KLᵢ: each task's KL(posterior ‖ prior), averaged over the
            hyperposterior.
        hyper_kl: H, KL(hyperposterior ‖ hyperprior): what the shared parameters have learned. One
            number.
        num_samples: mᵢ, each task's number of samples, or one number for all.
        num_tasks: n, if the arrays hold only a batch of the n training tasks. The result is then an
            objective for training, and not a bound.

    Returns:
        The total, with terms `empirical`, `task_complexity` and `environment_complexity` that add
            up to it.
    """
    errors, task_kls, hyper_kl, m, delta = floats(errors, task_kls, hyper_kl, num_samples, delta)
    n = check_per_task(errors, num_tasks, task_kls=task_kls, num_samples=m)
    shared = hyper_kl + jnp.log(2 / delta)
    return Breakdown.of_sum(
        empirical=errors.mean(),
        task_complexity=(shared / n + task_kls.mean() + 1 / 8) * jnp.sqrt((1 / m).mean()),
        environment_complexity=(shared + 1 / 8) / jnp.sqrt(n),
    )


def ml_am_mcallester(
    *,
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """Amit and Meir's (2018) bound on the expected error of a new task.

    It is `mcallester` in each of n ≥ 2 tasks at δ/(2n), and across tasks at δ/2:

        meanᵢ (errorᵢ + √((H + KLᵢ + ln(2n·mᵢ/δ))/(2(mᵢ − 1)))) + √((H + ln(2n/δ))/(2(n − 1)))

    The total is a certificate only if the loss lies in [0, 1] and one fixed procedure made every
    posterior from its prior and its samples.

    The arguments and terms are those of `ml_pl`.
    """
    return _amit_meir(mcallester, errors, task_kls, hyper_kl, num_samples, delta, num_tasks)


def ml_am_seeger(
    *,
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """Amit and Meir's (2018) bound, with `seeger_relaxed` in each of n ≥ 2 tasks.

        meanᵢ (errorᵢ + 2εᵢ + √(2εᵢ·errorᵢ)) + √((H + ln(2n/δ))/(2(n − 1)))
        where εᵢ = (H + KLᵢ + ln(4n·√mᵢ/δ))/mᵢ

    The total is a certificate only if the loss lies in [0, 1] and one fixed procedure made every
    posterior from its prior and its samples.

    The arguments and terms are those of `ml_pl`.
    """
    return _amit_meir(seeger_relaxed, errors, task_kls, hyper_kl, num_samples, delta, num_tasks)


def catoni_two_level(
    *,
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    task_tradeoff: Numbers,
    environment_tradeoff: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """Bounds the expected error of a new task by `catoni`, in each task and then across tasks.

        R = meanᵢ (c₂·errorᵢ + (H + KLᵢ + ln(2n/δ))/mᵢ)/(1 − exp(−c₂))
        total = (c₁·R + (H + ln(2/δ))/n)/(1 − exp(−c₁))

    This is equation 41 of *Localized Meta-Learning*, for any KL terms. The total is a certificate
    only if the loss lies in [0, 1] and one fixed procedure made every posterior from its prior and
    its samples.

    The other arguments, and the terms, are those of `ml_pl`.

    Args:
        task_tradeoff: c₂, Catoni's c within a task. Fix it beforehand.
        environment_tradeoff: c₁, Catoni's c across tasks. Fix it beforehand.
    """
    errors, task_kls, hyper_kl, delta, c1 = floats(
        errors, task_kls, hyper_kl, delta, environment_tradeoff
    )
    n = check_per_task(errors, num_tasks, task_kls=task_kls, num_samples=num_samples)
    _check_one_hyper_kl(hyper_kl)
    within = catoni(
        error=errors,
        kl=hyper_kl + task_kls,
        num_samples=num_samples,
        delta=delta / (2 * n),
        tradeoff=task_tradeoff,
    )
    across = catoni(error=0, kl=hyper_kl, num_samples=n, delta=delta / 2, tradeoff=c1)
    return Breakdown.of_sum(
        empirical=catoni_factor(c1) * within.terms["empirical"].mean(),
        task_complexity=catoni_factor(c1) * within.terms["complexity"].mean(),
        environment_complexity=across.total,
    )


def environment_kl_kl(
    *,
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_tasks: int | None = None,
) -> Breakdown:
    """Bounds the expected error of a new task by `seeger`, on all samples and then across tasks.

        R = seeger(mean(errors), H + ΣKLᵢ, n·min(mᵢ), δ/2)
        total = seeger(R, H, n, δ/2)

    R bounds the training tasks' mean error on new inputs, and is `empirical` + `task_complexity`.
    This is this project's own derivation. The total is a certificate only if the loss lies in
    [0, 1] and one fixed procedure made every posterior from its prior and its samples.
    `metalearn.evaluation.certify_environment` supplies such inputs.

    The arguments and terms are those of `ml_pl`.
    """
    errors, task_kls, hyper_kl, m, delta = floats(errors, task_kls, hyper_kl, num_samples, delta)
    n = check_per_task(errors, num_tasks, task_kls=task_kls, num_samples=m)
    observed = seeger(
        error=errors.mean(),
        kl=hyper_kl + n * task_kls.mean(),
        num_samples=n * m.min(),
        delta=delta / 2,
    )
    new = seeger(error=observed.total, kl=hyper_kl, num_samples=n, delta=delta / 2)
    terms = {
        "empirical": errors.mean(),
        "task_complexity": observed.terms["complexity"],
        "environment_complexity": new.terms["complexity"],
    }
    return Breakdown(new.total, terms)


def _amit_meir(
    task_bound: Callable[..., Breakdown],
    errors: Numbers,
    task_kls: Numbers,
    hyper_kl: Numbers,
    num_samples: Numbers,
    delta: Numbers,
    num_tasks: int | None,
) -> Breakdown:
    errors, task_kls, hyper_kl, delta = floats(errors, task_kls, hyper_kl, delta)
    _check_one_hyper_kl(hyper_kl)
    if (n := check_per_task(errors, num_tasks, task_kls=task_kls, num_samples=num_samples)) < 2:
        raise ValueError(f"Amit and Meir's bounds need at least 2 tasks, not {n}.")
    within = task_bound(
        error=errors, kl=hyper_kl + task_kls, num_samples=num_samples, delta=delta / (2 * n)
    )
    return Breakdown.of_sum(
        empirical=errors.mean(),
        task_complexity=within.terms["complexity"].mean(),
        environment_complexity=mcallester(
            error=0, kl=hyper_kl, num_samples=n, delta=delta / 2
        ).total,
    )


def _check_one_hyper_kl(hyper_kl: Array) -> None:
    if hyper_kl.size != 1:
        raise ValueError(f"hyper_kl is one number for all tasks, not of shape {hyper_kl.shape}.")
