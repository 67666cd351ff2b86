"""PAC-Bayes bounds on the risk of a new task, from n observed tasks.

`errors`, `task_kls` and `num_samples` have one entry for each task, and the first two are averaged
over the hyperposterior. The terms `empirical`, `task_complexity` and `environment_complexity` add
up to the total. A total is a certificate only if the loss lies in [0, 1] and one fixed base learner
made every posterior.

Given a batch of the tasks and `num_tasks` = n, each function puts n times the batch's mean in place
of a sum over tasks. That is an objective for minibatch training, and not a bound.
"""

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
    """Pentina and Lampert (2014), with h the harmonic mean of the sample counts.

    mean(errors) + (H + ΣKLᵢ + ln(2/δ))/(n√h) + 1/(8√h) + (H + 1/8 + ln(2/δ))/√n.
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
    """Amit and Meir (2018): `mcallester` in each task at δ/(2n), and across tasks at δ/2."""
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
    """Amit and Meir (2018), with `seeger_relaxed` in each task."""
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
    """`catoni` in each task with c₂ at δ/(2n), then across tasks with c₁ at δ/2.

    c₂ is `task_tradeoff` and c₁ `environment_tradeoff`. This is equation 41 of *Localized
    Meta-Learning*, for any KL terms.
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
    """`seeger` on all tasks' samples at once, then across tasks. This project's own derivation.

    The first step bounds the observed tasks' mean risk by `empirical` + `task_complexity`.
    `metalearn.evaluation.certify_environment` supplies the inputs that make it a certificate.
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
