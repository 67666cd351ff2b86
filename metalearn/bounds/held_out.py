"""Certificates for any meta-learner, from tasks that played no part in training or tuning."""

import jax.numpy as jnp

from metalearn.bounds.divergences import kl_inverse
from metalearn.bounds.numerics import Numbers, floats
from metalearn.tasks import Breakdown


def heldout_tasks(
    *, error: Numbers, num_tasks: Numbers, delta: Numbers, num_models: Numbers = 1
) -> Breakdown:
    """Bounds the expected error on a new episode from the same pool of classes.

    `error` is the mean query error of `num_tasks` independent episodes. If the best of
    `num_models` models was picked on these episodes, the bound pays for it.

    >>> round(float(heldout_tasks(error=0.2, num_tasks=200, delta=0.05).total), 3)
    0.275
    """
    error, count, delta, num_models = floats(error, num_tasks, delta, num_models)
    total = kl_inverse(error=error, budget=jnp.log(num_models / delta) / count)
    return Breakdown(total, {"empirical": error, "task_sampling": total - error})


def unseen_classes(
    *, error: Numbers, num_tasks: Numbers, num_classes: Numbers, ways: Numbers, delta: Numbers
) -> Breakdown:
    """Bounds the expected error on classes never seen, if classes are drawn i.i.d.

    The episodes come from a pool of `num_classes` held-out classes, which counts as only
    ⌊classes/ways⌋ independent tasks. This project's own derivation.
    """
    num_classes, ways, delta = floats(num_classes, ways, delta)
    pool = heldout_tasks(error=error, num_tasks=num_tasks, delta=delta / 2)
    total = heldout_tasks(error=pool.total, num_tasks=num_classes // ways, delta=delta / 2).total
    return Breakdown(total, {**pool.terms, "class_sampling": total - pool.total})
