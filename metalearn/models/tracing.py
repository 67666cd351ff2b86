"""What a trunk does, read from its traced program."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

_BYTE_SCALES = (255, 1 / 255, 127.5, 1 / 127.5)


def narrow_floats(function: Callable[..., Any], *arguments: Any) -> list[str]:
    """The names of the float types below 32 bits that the function reads or computes."""
    dtypes = {value.aval.dtype for value in _values(function, arguments) if _is_float(value)}
    return sorted(dtype.name for dtype in dtypes if dtype.itemsize < 4)


def reads_bytes(function: Callable[[Array], Any], inputs: Array) -> bool:
    """Whether a function scales 8-bit inputs itself or, like an embedding, takes no floats."""
    try:
        values = list(_values(function, (jax.ShapeDtypeStruct(inputs.shape, jnp.float32),)))
    except (TypeError, ValueError):
        return True
    return any(
        np.isclose(float(value.val), _BYTE_SCALES, rtol=0.002).any()
        for value in values
        if isinstance(value, core.Literal) and np.ndim(value.val) == 0 and _is_float(value)
    )


def _values(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
    """Every operand and result, those of nested programs too."""
    programs = [jax.make_jaxpr(function)(*arguments).jaxpr]
    while programs:
        for equation in programs.pop().eqns:
            yield from (*equation.invars, *equation.outvars)
            programs += core.jaxprs_in_params(equation.params)


def _is_float(value: Any) -> bool:
    return hasattr(value.aval, "dtype") and jnp.issubdtype(value.aval.dtype, jnp.floating)
