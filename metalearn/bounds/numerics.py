"""What the formulas share to stay finite and in one precision."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Numbers: TypeAlias = ArrayLike | Sequence[float] | Sequence[Sequence[float]]


def floats(*values: Numbers) -> tuple[Array, ...]:
    """Arrays of JAX's widest float: float64 under `jax.enable_x64`, and otherwise float32."""
    return tuple(jnp.asarray(value, float) for value in values)


def check_per_task(errors: Array, num_tasks: int | None, **others: Numbers) -> int:
    """n, if `errors` has an entry for each task, and the others have as many or one for all."""
    if errors.ndim != 1 or errors.size == 0:
        raise ValueError(f"errors must have one entry for each task, not shape {errors.shape}.")
    for name, values in others.items():
        if (shape := jnp.asarray(values).shape) not in {(), (1,), errors.shape}:
            raise ValueError(f"There are {len(errors)} errors, but {name} has shape {shape}.")
    if isinstance(num_tasks, int) and 0 < num_tasks < len(errors):
        raise ValueError(f"There are {len(errors)} errors, but num_tasks is {num_tasks}.")
    return num_tasks or len(errors)


def check_aligned(**arrays: ArrayLike) -> None:
    """Refuses arrays that would broadcast to more entries than any has, such as [n] and [n, 1]."""
    shapes = {name: jnp.shape(array) for name, array in arrays.items()}
    if math.prod(jnp.broadcast_shapes(*shapes.values())) > max(map(math.prod, shapes.values())):
        raise ValueError(f"These shapes don't match entry by entry: {shapes}.")


def check_per_example(**arrays: Array) -> None:
    """Refuses arrays unless each has one entry for each of the same examples."""
    shapes = {name: array.shape for name, array in arrays.items()}
    if len({*shapes.values()}) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"These need one entry for each example, and have the shapes {shapes}.")


def group_shares(groups: Array) -> tuple[Array, Array]:
    """Each row's group as a number below the count of rows, and its share of that group.

    A negative group marks padding, whose share is 0.
    """
    ordered = jnp.sort(groups)
    first, end = (jnp.searchsorted(ordered, groups, side) for side in ("left", "right"))
    return first, jnp.where(groups >= 0, 1 / floats(end - first)[0], 0)


def exactly(chance: float, name: str) -> Fraction:
    """A rank must not turn on how a number such as 0.3 or 1/29 was rounded."""
    if not 0 < chance < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {chance}.")
    near = Fraction(chance).limit_denominator(10**6)
    return near if math.isclose(near, chance, rel_tol=1e-12) else Fraction(chance)


def root(value: Array) -> Array:
    """The square root, with a gradient of zero at zero in place of infinity."""
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value)))


def catoni_factor(tradeoff: Array) -> Array:
    """c/(1 − e⁻ᶜ)."""
    return -tradeoff / jnp.expm1(-tradeoff)
