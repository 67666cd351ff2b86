"""Inputs that stay on the host, or on its disk. A program fetches only the rows that it indexes."""

import mmap
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_static
class HostRows:
    """Some rows of a NumPy array. It is no leaf, so `jit` and `device_put` leave it where it is."""

    def __init__(self, array: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._array, self._rows = np.asarray(array), np.arange(len(array)) if rows is None else rows
        self.shape, self.ndim = (len(self._rows), *array.shape[1:]), array.ndim
        self.dtype, self.nbytes = array.dtype, len(self._rows) * array[:1].nbytes
        self._disk_reads: int | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self._array[row] for row in self._rows)

    def __getitem__(self, index: Any) -> Any:
        """As in NumPy, but that a mask copies nothing, and that row numbers may be traced."""
        if isinstance(index, jax.Array):
            return _on_each_device(self._fetch, index)
        if isinstance(index, np.ndarray) and index.dtype == bool:
            return HostRows(self._array, self._rows[index])
        rows, *others = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, np.ndarray):
            self._request(self._rows[rows])
        return self._array[self._rows[rows], *others]

    def _fetch(self, rows: jax.Array) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(self.dtype.name)
        return jax.pure_callback(
            lambda rows: self[np.asarray(rows)].astype(dtype, copy=False),
            jax.ShapeDtypeStruct(rows.shape + self.shape[1:], dtype),
            rows,
            vmap_method="expand_dims",
        )

    def _request(self, rows: np.ndarray) -> None:
        """Asks the disk for all rows at once. Page faults would wait for each in turn."""
        file = _mapping(self._array)
        if file is None or not (self._array.flags.c_contiguous and hasattr(file, "madvise")):
            return
        import resource

        usage, earlier = resource.getrusage(resource.RUSAGE_SELF), self._disk_reads
        self._disk_reads = usage.ru_inblock + usage.ru_majflt
        if self._disk_reads == earlier:  # Asking costs more than copying a row that is in memory.
            return
        size, first = self._array.strides[0], np.frombuffer(file, np.uint8).ctypes.data
        for start in (self._array.ctypes.data - first + size * rows.ravel()).tolist():
            before = start % mmap.PAGESIZE
            file.madvise(mmap.MADV_WILLNEED, start - before, size + before)


def kept_on_host(array: Any) -> Any:
    """A memory-mapped array as `HostRows`, and anything else as it is."""
    return HostRows(array) if isinstance(array, np.ndarray) and _mapping(array) else array


def indexable(array: Any) -> Any:
    """An array in a form that traced row numbers can index."""
    return array if isinstance(array, HostRows) else jnp.asarray(array)


def _on_each_device(fetch: Callable[[jax.Array], jax.Array], rows: jax.Array) -> jax.Array:
    """Each device of a mesh fetches its share. Left to XLA, the first would fetch for them all."""
    mesh, spec = jax.typeof(rows).sharding.mesh, jax.typeof(rows).sharding.spec
    if mesh.empty or mesh.manual_axes:
        return fetch(rows)
    if rows.ndim > 1 and len(rows) % mesh.size == 0 and not mesh.explicit_axes:
        spec = jax.P(mesh.axis_names)
    return jax.shard_map(fetch, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(rows)


def _mapping(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None
