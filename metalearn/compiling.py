"""Ways to spend less time compiling programs that run only briefly.

JAX refuses compiler options in a function that another's `jit` calls, so no public step has them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
from jax import Array

QUICKLY: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
"""XLA's older code generator, which later releases lack. It needs about half as long, and its
loops run up to two fifths longer."""

UNOPTIMISED: dict[str, Any] = QUICKLY | {"xla_backend_optimization_level": 0}
"""For one pass over a few labels, keys or weights. Loops run many times slower."""


def jitted_for(
    function: Callable[..., Any], subject: Any, *static: Hashable, quickly: bool = False
) -> Callable[..., Any]:
    """`jax.jit` with the first arguments bound. Calls for that very `subject` share its programs.

    Only the last few subjects are kept, since a process can hold only so many programs.
    """
    return _jitted(function, _ByIdentity(subject), static, quickly)


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value


@lru_cache(32)
def _jitted(
    function: Any, subject: _ByIdentity, static: tuple, quickly: bool
) -> Callable[..., Any]:
    options = QUICKLY if quickly else None
    return jax.jit(partial(function, subject.value, *static), compiler_options=options)


@partial(jax.jit, static_argnums=1, compiler_options=UNOPTIMISED)
def split_key(key: Array, count: int = 2) -> tuple[Array, ...]:
    """`jax.random.split` outside `jit`, where splitting and unpacking compile a program each."""
    return tuple(jax.random.split(key, count))
