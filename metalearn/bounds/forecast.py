"""The forecast: split conformal prediction, with a whole task as the data point."""

import math

import jax.numpy as jnp

from metalearn.bounds.numerics import Numbers, exactly, floats, root
from metalearn.tasks import Breakdown


def task_forecast(
    *, errors: Numbers, guesses: Numbers = 0.0, guess: Numbers = 0.0, delta: float
) -> Breakdown:
    """Forecasts a new task's error from the errors of G earlier *calibration* tasks.

    This is split conformal prediction, with a whole task as the data point:

        max(ĥ + t, 0)², where t is the ⌈(1 − δ)(G + 1)⌉-th smallest of the G values √error − ĥ

    If a new task is exchangeable with the calibration tasks, its error is at most this with
    probability 1 − δ, over all of them together. It is infinite if G is below `tasks_needed`.

    Args:
        errors: `[G]`, each calibration task's error. Any loss that isn't negative will do.
        guesses: ĥ for each calibration task: a guess of √error, by a rule that was fixed without
            these tasks.
        guess: ĥ for the new task, or for each of several, by the same rule.
        delta: The chance that the forecast is exceeded. It is a plain number, and not an array.

    Returns:
        The forecast, with terms `predicted` and `margin` that add up to it.

    Examples:
        >>> round(float(task_forecast(errors=[0.01, 0.09, 0.04], delta=0.5).total), 3)
        0.04
    """
    errors, guesses, guess = floats(errors, guesses, guess)
    if errors.ndim != 1 or guesses.shape not in {(), errors.shape}:
        raise ValueError(
            f"errors and guesses need one entry for each task, not the shapes {errors.shape} and "
            f"{guesses.shape}."
        )
    rank = math.ceil((1 - exactly(delta, "delta")) * (len(errors) + 1))
    threshold = jnp.append(jnp.sort(root(errors) - guesses), jnp.inf)[rank - 1]
    total, predicted = (jnp.square(jnp.maximum(x, 0)) for x in (guess + threshold, guess))
    return Breakdown(total, {"predicted": predicted, "margin": total - predicted})


def tasks_needed(delta: float) -> int:
    """The fewest calibration tasks that give a finite `task_forecast`: ⌈1/δ⌉ − 1.

    Args:
        delta: δ, the chance that the forecast is exceeded.

    Examples:
        >>> tasks_needed(0.05)
        19
    """
    return math.ceil(1 / exactly(delta, "delta")) - 1
