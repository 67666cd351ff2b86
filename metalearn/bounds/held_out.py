"""Certificates for any meta-learner, from tasks that played no part in training or tuning."""

import jax.numpy as jnp

from metalearn.bounds.divergences import kl_inverse
from metalearn.bounds.numerics import Numbers, floats
from metalearn.tasks import Breakdown


def heldout_tasks(
    *, error: Numbers, num_tasks: Numbers, delta: Numbers, num_models: Numbers = 1
) -> Breakdown:
    """Bounds the expected error on a new episode from the same pool of classes.

    An episode is a task made by drawing classes and examples from a pool. For episodes that played
    no part in training, Hoeffding's inequality in its kl form gives

        kl_inverse(error, ln(num_models/δ)/num_tasks)

    Args:
        error: The mean, over the episodes, of the error on their queries.
        num_tasks: The number of independent episodes.
        num_models: If the best of several models was picked on these episodes, how many there were.

    Returns:
        The bound, with terms `empirical` and `task_sampling` that add up to it.

    Examples:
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

    It applies `heldout_tasks` twice, each time at δ/2. The first step goes from the episodes to
    their pool of classes. The second goes from the pool to new classes, and there the pool counts
    as only ⌊num_classes/ways⌋ independent tasks. This is this project's own derivation.

    Args:
        num_classes: The number of held-out classes that the episodes were drawn from.
        ways: The number of classes in an episode.

    Returns:
        The bound, with terms `empirical`, `task_sampling` and `class_sampling` that add up to it.
    """
    num_classes, ways, delta = floats(num_classes, ways, delta)
    pool = heldout_tasks(error=error, num_tasks=num_tasks, delta=delta / 2)
    total = heldout_tasks(error=pool.total, num_tasks=num_classes // ways, delta=delta / 2).total
    return Breakdown(total, {**pool.terms, "class_sampling": total - pool.total})
