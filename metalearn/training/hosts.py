"""What several processes must agree on. Every process makes the same calls, in the same order.

With one process, each function here does the plain thing.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from metalearn.errors import DamagedError, InputError
from metalearn.tasks import PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SHARED_ERRORS = (DamagedError, InputError, OSError, ValueError, Exception)
_alone: ContextVar[bool] = ContextVar("alone", default=False)


def has_peers() -> bool:
    """Whether other processes are running this code too."""
    return jax.distributed.is_initialized() and jax.process_count() > 1 and not _alone.get()


def is_first_host() -> bool:
    """Whether this is the process that writes."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def on_first_host(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs a function in the first process alone, and gives every process its result or its error.

    The result may be made of dicts, lists, scalars and NumPy arrays. As all file access goes
    through this, the processes need no shared file system.
    """

    @wraps(function)
    def shared(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not has_peers():
            return function(*arguments, **keywords)
        outcome: dict[str, Any] = {}
        failure = None
        if is_first_host():
            token = _alone.set(True)
            try:
                outcome = {"result": function(*arguments, **keywords)}
            except Exception as error:
                kind = next(i for i, each in enumerate(_SHARED_ERRORS) if isinstance(error, each))
                failure, outcome = error, {"error": kind, "message": ascii(str(error))[1:-1]}
            finally:
                _alone.reset(token)
        # One call for all: on JAX 0.12, collectives that were traced from different lines deadlock.
        received = _broadcast(outcome)
        if "error" in received:
            raise failure or _SHARED_ERRORS[received["error"]](received["message"])
        return (outcome or received)["result"]

    return shared


def largest_on_any_host(value: int) -> int:
    """The largest of every process's value."""
    return int(multihost_utils.process_allgather(np.int32(value)).max()) if has_peers() else value


def from_every_host(value: Any) -> list[Any]:
    """Each process's value, in their order."""
    if not has_peers():
        return [value]
    sources = (index == jax.process_index() for index in range(jax.process_count()))
    return [_broadcast({"value": value}, is_source)["value"] for is_source in sources]


def to_host(tree: PyTree) -> PyTree:
    """Whole NumPy arrays, even of those that lie partly in other processes. Keys stay keys."""

    def whole(leaf: Any) -> Any:
        if is_key(leaf):
            data = whole(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(whole, tree)


def is_key(leaf: Any) -> bool:
    """Whether it is a typed random key, which NumPy can't hold."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def without_keys(tree: PyTree) -> PyTree:
    """The same arrays, with the numbers of each key in its place."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def _broadcast(message: dict[str, Any], is_source: bool | None = None) -> dict[str, Any]:
    packed = serialization.msgpack_serialize(message)
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(packed)), is_source))
    # Each new length is compiled anew, so lengths are rounded up to a few.
    step = max(4096, 2 ** (size.bit_length() - 3))
    words = np.frombuffer(packed[:size].ljust(size + -size % step), np.uint32)
    return serialization.msgpack_restore(
        multihost_utils.broadcast_one_to_all(words, is_source).tobytes()[:size]
    )
