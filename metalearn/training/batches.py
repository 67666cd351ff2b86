"""Batches from the host: fetched ahead of the steps, and resumed where a checkpoint was saved."""

import ast
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from metalearn.tasks import PyTree
from metalearn.training.checkpoints import Checkpoints
from metalearn.training.mapping import is_on_mesh

_AHEAD = 2


def resumed(batches: Iterable[PyTree], start: int, checkpoints: Checkpoints | None) -> Any:
    """An iterator whose next batch is that of step `start`."""
    iterator: Any = iter(batches)
    has_state = hasattr(iterator, "get_state") and hasattr(iterator, "set_state")
    positions = checkpoints._positions(start) if checkpoints and start and has_state else None
    if positions:
        if len(positions) != jax.process_count():
            raise ValueError(
                f"These batches were saved by {len(positions)} processes. Use as many."
            )
        iterator.set_state(ast.literal_eval(positions[jax.process_index()]))
    elif iterator is not batches or (checkpoints and not has_state):
        deque(islice(iterator, start), maxlen=0)
    return iterator


def prefetched(
    iterator: Iterator[PyTree], count: int, sharding: Sharding | None, *, with_positions: bool
) -> Generator[tuple[PyTree, str | None], None, None]:
    """Up to `count` batches on the devices, each with the state that the iterator had after it."""
    has_x64 = jax.config.values["jax_enable_x64"]  # Each thread has its own.

    def place(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and (is_on_mesh(leaf) or not sharding):
            return leaf
        leaf = np.array(leaf) if isinstance(leaf, np.ndarray) else leaf  # Its maker may reuse it.
        if sharding is None or sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf))

    def fetch() -> tuple[PyTree, str | None] | None:
        with jax.enable_x64(has_x64):
            for batch in islice(iterator, 1):
                return jax.tree.map(place, batch), _position(iterator) if with_positions else None
        return None

    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(fetch) for _ in range(min(_AHEAD, count)))
        for number in range(count):
            if (fetched := waiting.popleft().result()) is None:
                return
            if number + _AHEAD < count:
                waiting.append(thread.submit(fetch))
            yield fetched


def _position(iterator: Any) -> str | None:
    """A Python literal, which unlike JSON keeps bytes, tuples and keys that are numbers."""
    if not hasattr(iterator, "get_state"):
        return None
    with np.printoptions(legacy="1.25"):  # NumPy's scalars then look like Python's.
        text = repr(iterator.get_state())
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise TypeError(f"get_state must give plain Python values, not {text:.200}.") from None
    return text
