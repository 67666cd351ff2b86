"""Stand-ins for `jax.vmap` across tasks. They give the same results, within rounding."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from metalearn.tasks import PyTree, TaskMap


def chunked(size: int) -> TaskMap:
    """Maps `size` tasks at a time, which bounds memory.

    On the CPU, `chunked(1)` is the fastest way to run a convolutional trunk.
    """
    if size < 1:
        raise ValueError(f"A chunk holds at least one task, not {size}.")

    def map_tasks(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *tasks: jax.lax.map(
            lambda task: function(*task), tasks, batch_size=None if size == 1 else size
        )

    return map_tasks


def sharded(devices: Sequence[Any], on_each: TaskMap = jax.vmap) -> TaskMap:
    """Deals the tasks out to `devices`, and maps each device's share with `on_each`."""
    mesh = Mesh(np.array(devices), ("tasks",))
    spec = PartitionSpec("tasks")

    def map_tasks(function: Callable[..., Any]) -> Callable[..., Any]:
        # With `check_vma`, a gradient of shared parameters inside a task is summed across devices.
        on_devices = jax.shard_map(
            on_each(function), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        )

        def mapped(*tasks: PyTree) -> PyTree:
            count = len(jax.tree.leaves(tasks)[0])
            if count % mesh.size == 0:
                return on_devices(*tasks)
            # Copies of the last task fill the last device, and their results are dropped.
            rows = jnp.arange(count + -count % mesh.size).clip(max=count - 1)
            results = on_devices(*jax.tree.map(lambda leaf: leaf[rows], tasks))
            return jax.tree.map(lambda leaf: leaf[:count], results)

        return mapped

    return map_tasks
