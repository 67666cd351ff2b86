"""Certificates for any learner, from tasks or groups that played no part in training."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds.divergences import kl_inverse
from metalearn.bounds.numerics import Numbers, check_per_example, floats
from metalearn.tasks import Breakdown

_STAKES = (0.1, 0.25, 0.5, 0.75, 0.95)
_BISECTIONS = 60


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


def bounded_mean(*, losses: Numbers, delta: Numbers) -> Breakdown:
    """Bounds the expectation of independent losses from 0 to 1, such as groups' mean errors.

    The bound is the p at which this evidence against an expectation of p or more reaches 1/δ:

        the mean over c ∈ {0.1, 0.25, 0.5, 0.75, 0.95} of Π(1 + c(p − loss)/(1 − p))

    It gains on `heldout_tasks` where the losses vary little, and loses where nearly all are 0 or 1.

    Args:
        losses: `[count]`. They need not be identically distributed.
        delta: δ, the chance that the bound is wrong.

    Returns:
        The bound, with terms `empirical` and `margin` that add up to it.

    Examples:
        >>> round(float(bounded_mean(losses=[0.1, 0.3] * 25, delta=0.05).total), 3)
        0.271
    """
    losses, delta, stakes = floats(losses, delta, _STAKES)
    check_per_example(losses=losses)

    def surplus(mean: Array) -> Array:
        gains = (mean - losses) / jnp.maximum(1 - mean, jnp.finfo(losses.dtype).eps)
        evidence = jax.nn.logsumexp(jnp.log1p(stakes[:, None] * gains).sum(1), b=1 / len(stakes))
        return evidence + jnp.log(delta)

    def upper_end(rising: Callable[[Array], Array], low: Array) -> Array:
        def halve(_: int, bracket: Array) -> Array:
            middle = bracket.mean()
            return bracket.at[(rising(middle) > 0).astype(int)].set(middle)

        return jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.array([low, 1]))[1]

    error = losses.mean()
    total = jax.lax.custom_root(surplus, error, upper_end, lambda slope, x: x / slope(1.0))
    total = jnp.where(((losses >= 0) & (losses <= 1)).all(), total, jnp.nan)
    return Breakdown(total, {"empirical": error, "margin": total - error})
