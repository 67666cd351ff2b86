"""What a trunk does, read from its traced program."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

_PIXELS = "pixels"
_REARRANGING = {
    "broadcast_in_dim",
    "convert_element_type",
    "reshape",
    "slice",
    "squeeze",
    "transpose",
    "rev",
    "pad",
    "copy",
}
_ARITHMETIC = {"add", "sub", "mul", "div"}


def narrow_floats(function: Callable[..., Any], *arguments: Any) -> list[str]:
    """The names of the float types below 32 bits that the function reads or computes."""
    dtypes = {value.aval.dtype for value in _values(function, arguments) if _is_float(value)}
    return sorted(dtype.name for dtype in dtypes if dtype.itemsize < 4)


def reads_bytes(function: Callable[[Array], Any], inputs: Array) -> bool:
    """Whether a function starts by scaling 8-bit inputs itself, or by taking them as integers."""
    try:
        program = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(inputs.shape, jnp.float32))
    except (TypeError, ValueError):
        return True
    return _follow_pixels(program, [_PIXELS]) is None


def _follow_pixels(program: Any, arguments: list[Any]) -> list[Any] | None:
    """Each result as the pixels, a constant's size or None. None if they are read as bytes."""
    jaxpr = program.jaxpr
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, map(_size, program.consts), strict=True))

    def look_up(values: Any) -> list[Any]:
        return [_size(x.val) if isinstance(x, core.Literal) else known.get(x) for x in values]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, look_up(equation.invars)
        sizes = [x for x in operands if isinstance(x, float)]
        is_integral = not all(map(_is_float, equation.outvars))
        results: list[Any] | None = []
        if name == "jit":
            results = _follow_pixels(equation.params["jaxpr"], operands)
        elif _PIXELS in operands and is_integral and name in {"convert_element_type", "eq"}:
            results = None
        elif name in _REARRANGING:
            results = operands[:1]
        elif _PIXELS in operands and name in _ARITHMETIC and sizes:
            size = 1 / sizes[0] if name == "mul" and sizes[0] else sizes[0]
            is_mild = size < 32 and (name in {"add", "sub"} or size > 1 / 32)
            results = None if 32 <= size <= 257 else [_PIXELS if is_mild else None]
        if results is None:
            return None
        known.update(zip(equation.outvars, results, strict=False))
    return look_up(jaxpr.outvars)


def _size(constant: Any) -> float | None:
    is_traced = isinstance(constant, jax.core.Tracer)
    if is_traced or np.size(constant) not in range(1, 5):  # Weights are larger.
        return None
    is_number = jnp.issubdtype(jnp.result_type(constant), jnp.number)
    return float(np.abs(np.asarray(constant, float)).max()) if is_number else None


def _values(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
    """Every operand and result, those of nested programs too."""
    programs = [jax.make_jaxpr(function)(*arguments).jaxpr]
    while programs:
        for equation in programs.pop().eqns:
            yield from (*equation.invars, *equation.outvars)
            programs += core.jaxprs_in_params(equation.params)


def _is_float(value: Any) -> bool:
    return hasattr(value.aval, "dtype") and jnp.issubdtype(value.aval.dtype, jnp.floating)
