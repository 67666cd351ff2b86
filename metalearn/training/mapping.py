"""Stand-ins for `jax.vmap` across tasks. They give the same results, within rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial

from metalearn.meshes import replicated
from metalearn.platforms import cpu_count
from metalearn.tasks import PyTree, TaskMap, map_task_rows
from metalearn.training.hosts import to_host


def chunked(size: int) -> TaskMap:
    """A `map_tasks` that works on `size` tasks at a time, which bounds memory.

    On the CPU, `chunked(1)` is the fastest way to run a convolutional trunk.
    """
    if size < 1:
        raise ValueError(f"A chunk holds at least one task, not {size}.")

    def map_tasks(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *tasks: jax.lax.map(
            lambda task: function(*task), replicated(tasks), batch_size=None if size == 1 else size
        )

    return map_tasks


def sharded(
    devices: Mesh | Sequence[Any], on_each: TaskMap = jax.vmap, *, axis: str = "data"
) -> TaskMap:
    """Deals the tasks out to `devices`, and maps each device's share with `on_each`.

    A learner that is given this map also deals out its stored posteriors, and copies the rest of
    its state to every device. `jax.devices()` gives the devices of all hosts.

    On the CPU, a Python loop must wait for each step, with `jax.block_until_ready`. XLA deadlocks
    when dozens of calls on several devices are queued.

    To map a function of your own, bind what all tasks share with `jax.tree_util.Partial`. JAX fails
    on some operations with an array that is closed over and lies on several devices.

    The map's `compiler_options` are for `jax.jit`, and `train` passes them itself. If every core of
    a CPU is a device, they keep each device's arithmetic on its own thread, which is faster.

    Args:
        devices: The JAX devices to share the work, or a mesh of your own.
        on_each: Maps across one device's tasks: `jax.vmap`, or `chunked(size)`.
        axis: The mesh's axis that the tasks are dealt along. Its others are left to you.
    """
    mesh = devices if isinstance(devices, Mesh) else Mesh(np.array(devices), (axis,))
    if axis not in mesh.axis_names:
        raise ValueError(f"The mesh has no axis {axis!r}. Give one of {mesh.axis_names} as axis.")
    return _Sharded(mesh, axis, on_each)


def gathered(tree: PyTree) -> PyTree:
    """A state, or any arrays, in NumPy and as on one device. Every process must call it."""
    return map_task_rows(
        lambda leaf, count, axis: leaf[(slice(None),) * axis + (slice(count),)], to_host(tree)
    )


def split_across_devices(map_tasks: TaskMap, tasks: PyTree) -> PyTree:
    """A batch split among the map's devices, so that even a plain `vmap` over it uses them all."""
    if not isinstance(map_tasks, _Sharded):
        return tasks
    return map_tasks.constrained(tasks, PartitionSpec(map_tasks.axis))


def mesh_of(state: PyTree) -> Any:
    """The mesh that holds `state`, or None unless one has laid it out."""
    return next((x.sharding.mesh for x in jax.tree.leaves(state) if is_on_mesh(x)), None)


def is_on_mesh(leaf: Any) -> bool:
    """Whether a leaf is an array that a mesh has laid out."""
    return isinstance(getattr(leaf, "sharding", None), NamedSharding)


def placed_on(mesh: Mesh | None, tree: PyTree) -> PyTree:
    """Copies to each device the arrays that aren't spread already, so that no call has to."""
    if mesh is None:
        return jax.device_put(tree)
    copy = jax.jit(lambda leaf: leaf, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda leaf: leaf if is_on_mesh(leaf) else copy(leaf), tree)


def compiler_options(map_tasks: TaskMap | None) -> dict[str, Any]:
    """What suits a program that uses this map, for `jax.jit`."""
    return getattr(map_tasks, "compiler_options", {})


@dataclass(frozen=True)
class _Sharded:
    mesh: Mesh
    axis: str
    on_each: TaskMap

    @property
    def compiler_options(self) -> dict[str, Any]:
        devices = self.mesh.local_devices
        fills_the_cpu = devices[0].platform == "cpu" and len(devices) >= cpu_count()
        return {"xla_cpu_multi_thread_eigen": False} if fills_the_cpu else {}

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        shared = function if isinstance(function, Partial) else Partial(function)

        # With `check_vma`, a gradient of shared parameters inside a task is summed across devices.
        def on_devices(*tasks: PyTree) -> PyTree:
            return jax.shard_map(
                lambda shared, tasks: self.on_each(shared)(*tasks),
                mesh=self.mesh,
                in_specs=(PartitionSpec(), PartitionSpec(self.axis)),
                out_specs=PartitionSpec(self.axis),
                check_vma=False,
            )(shared, tasks)

        def mapped(*tasks: PyTree) -> PyTree:
            count = len(jax.tree.leaves(tasks)[0])
            tasks = jax.tree.map(lambda leaf: self._padded(leaf, count), tasks)
            if self.mesh.explicit_axes:
                tasks = self.constrained(tasks, PartitionSpec(self.axis))
            if count % self.mesh.shape[self.axis] == 0:
                return on_devices(*tasks)
            return jax.tree.map(lambda leaf: leaf[:count], replicated(on_devices(*tasks)))

        return mapped

    @partial(jax.jit, static_argnums=0, inline=True)
    def place(self, tree: PyTree) -> PyTree:
        """Deals out the arrays that have a row for each task, and copies the others."""
        specs = map_task_rows(lambda _, count, axis: PartitionSpec(*[None] * axis, self.axis), tree)
        specs = jax.tree.map(
            lambda x: x if isinstance(x, PartitionSpec) else PartitionSpec(), specs
        )
        return self.constrained(map_task_rows(self._padded, tree), specs)

    def constrained(self, tree: PyTree, specs: PyTree) -> PyTree:
        shardings = jax.tree.map(partial(NamedSharding, self.mesh), specs)
        if not self.mesh.explicit_axes:
            return jax.lax.with_sharding_constraint(tree, shardings)
        # `reshard` alone doesn't tell the program its devices, if no argument is on them yet.
        reshard = partial(jax.sharding.reshard, out_shardings=shardings)
        return jax.jit(reshard, out_shardings=shardings)(tree)

    def _padded(self, leaf: Array, count: int, axis: int = 0) -> Array:
        """Copies of the last task fill the last devices. Nothing reads their results."""
        size = count + -count % self.mesh.shape[self.axis]
        if leaf.shape[axis] == size:
            return leaf
        return jnp.take(leaf, jnp.arange(size).clip(max=count - 1), axis)
