"""Options of `jax.jit` for programs that would take longer to compile than to run.

JAX refuses them in a function that is called inside another's `jit`, so no public step has them.
"""

from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True, eq=False)
class ByIdentity:
    """Any object as a static argument, so that calls with that very object share a program."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value


@partial(jax.jit, static_argnums=1, compiler_options=UNOPTIMISED)
def split_key(key: Array, count: int = 2) -> tuple[Array, ...]:
    """`jax.random.split` outside `jit`, where splitting and unpacking compile a program each."""
    return tuple(jax.random.split(key, count))
