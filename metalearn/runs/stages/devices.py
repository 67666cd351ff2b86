"""Which devices a run takes, and how they share the encoding of its examples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from metalearn.data.host_rows import HostRows
from metalearn.data.memory import machine_memory
from metalearn.data.spilling import spilled, spills
from metalearn.errors import InputError
from metalearn.platforms import whole_blocks
from metalearn.runs.settings import Config
from metalearn.runs.sources import Source
from metalearn.runs.sources.collection import large_inputs_on_disk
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
    inputs = (source.examples(part).inputs for part in parts)
    size = sum(each.nbytes for each in inputs if not isinstance(each, HostRows))
    return at_most(int(_MEMORY_FOR_COPIES * machine_memory() / max(size, 1)), devices)


def at_most(count: int, devices: Sequence[Any]) -> Sequence[Any]:
    """The first `count`, and at least one. With several processes none may sit out, so all."""
    return devices if has_peers() else devices[: max(count, 1)]


def encoded(encoder: Any, inputs: Any, devices: Sequence[Any] = (), among: int = 0) -> PyTree:
    """`encoder(inputs)`, for any map of single rows. Many rows are shared among the devices.

    The results stay on disk if memory has no room for those of `among` rows.
    """
    encode, devices = jax.jit(type(encoder).__call__), devices or jax.local_devices()[:1]
    row = encode.eval_shape(encoder, jax.ShapeDtypeStruct((1, *inputs.shape[1:]), inputs.dtype))
    size = among * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(row))
    if is_on_host := isinstance(inputs, HostRows):
        size *= len(devices)  # `devices_for` has allowed for no copies.
    with large_inputs_on_disk():
        allocate = partial(spilled, among=size) if (is_large := spills(size)) else np.empty
        if not (
            is_large or is_on_host or (len(devices) > 1 and len(inputs) >= _ROWS_WORTH_SHARING)
        ):
            return jax.block_until_ready(encode(encoder, inputs))
        results = jax.tree.map(lambda x: allocate((len(inputs), *x.shape[1:]), x.dtype), row)
    # Blocks of one size let one program serve all the parts of the data.
    encoder = to_host(encoder)
    for rows in whole_blocks(len(inputs), _ROWS_FOR_A_DEVICE * len(devices)):
        shares = rows.reshape(len(devices), -1)
        block = to_host(_in_shares(tuple(devices), encoder, inputs[shares]))
        for result, values in zip(*map(jax.tree.leaves, (results, block)), strict=True):
            result[shares] = values
    return jax.tree.map(HostRows if is_large else jnp.asarray, results)


@partial(jax.jit, static_argnums=0)
def _in_shares(devices: Sequence[Any], encoder: Any, shares: Any) -> PyTree:
    return sharded(devices, chunked(1))(Partial(type(encoder).__call__, encoder))(shares)
