"""Which devices a run takes, and how they share the encoding of its examples."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from metalearn.data.memory import machine_memory
from metalearn.errors import InputError
from metalearn.platforms import whole_blocks
from metalearn.runs.settings import Config
from metalearn.runs.sources import Source
from metalearn.tasks import PyTree
from metalearn.training import chunked, sharded
from metalearn.training.devices import default_devices, split_cpu
from metalearn.training.hosts import has_peers, to_host

_MEMORY_FOR_COPIES = 1 / 3
_ROWS_WORTH_SHARING, _ROWS_FOR_A_DEVICE = 1000, 256


def find_devices(count: int) -> list[Any]:
    """The first `count` devices of each process, or with 0 the default ones.

    The CPU is split into that many, if JAX has not started yet.
    """
    if count == 0:
        return default_devices()
    if count > 1:
        split_cpu(count)
    by_host = [jax.local_devices(index) for index in range(jax.process_count())]
    if (fewest := min(map(len, by_host))) < count:
        raise InputError(f"--devices is {count}, but JAX finds {fewest}. Lower it.")
    return [device for devices in by_host for device in devices[:count]]


def devices_for(config: Config, source: Source, parts: Sequence[str]) -> Sequence[Any]:
    """Each CPU device copies these parts' examples, so by default large ones get fewer devices."""
    devices = find_devices(config.devices)
    if config.devices or devices[0].platform != "cpu":
        return devices
    size = sum(source.examples(part).inputs.nbytes for part in parts)
    return at_most(int(_MEMORY_FOR_COPIES * machine_memory() / size), devices)


def at_most(count: int, devices: Sequence[Any]) -> Sequence[Any]:
    """The first `count`, and at least one. With several processes none may sit out, so all."""
    return devices if has_peers() else devices[: max(count, 1)]


def encoded(encoder: Any, inputs: Any, devices: Sequence[Any] = ()) -> PyTree:
    """`encoder(inputs)`, for any map of single rows. Many rows are shared among the devices."""
    if len(devices) < 2 or len(inputs) < _ROWS_WORTH_SHARING:
        return jax.block_until_ready(jax.jit(type(encoder).__call__)(encoder, inputs))
    # Blocks of one size let one program serve all the parts of the data.
    encoder, size = to_host(encoder), _ROWS_FOR_A_DEVICE * len(devices)
    blocks = [
        to_host(_in_shares(tuple(devices), encoder, inputs[rows.reshape(len(devices), -1)]))
        for rows in whole_blocks(len(inputs), size)
    ]
    return jax.tree.map(
        lambda *parts: jnp.asarray(np.concatenate([*chain(*parts)])[: len(inputs)]), *blocks
    )


@partial(jax.jit, static_argnums=0)
def _in_shares(devices: Sequence[Any], encoder: Any, shares: Any) -> PyTree:
    return sharded(devices, chunked(1))(Partial(type(encoder).__call__, encoder))(shares)
