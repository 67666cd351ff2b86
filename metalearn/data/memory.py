"""Arrays that don't fit in memory are refused or, if nothing reads all of one, put in files."""

import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from metalearn.errors import InputError

_COPIES = 3
"""A run holds its data as loaded, by split and on the device; and a state while it saves it."""
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_BLOCK_BYTES = 2**24
_place: ContextVar[tuple[Path, float]] = ContextVar("place", default=(Path(), math.inf))


def machine_memory() -> int:
    """The bytes of the machine, or of the container, job or process if they may use fewer."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if sys.platform == "linux":  # Other systems don't enforce these.
        import resource

        limits = (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        sizes += [limit for limit in limits if limit != resource.RLIM_INFINITY]
    for path in _limit_files(_CGROUPS, _OWN_CGROUPS):
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text()))
    return min(sizes)


def memory_limit() -> int:
    """The most bytes that one array may take."""
    return machine_memory() // _COPIES


def check_memory(size: int, what: str, remedy: str = "Give fewer or smaller examples.") -> None:
    """Raises `InputError` if `size` bytes are more than a third of the memory."""
    if size > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB. The limit is {limit / 1e9:,.1f} GB, a third "
            f"of this machine's memory, or of this process's limit. {remedy}"
        )


@cache
def _limit_files(root: Path, own_groups: Path) -> list[Path]:
    """Of this process's cgroups and all those above them. Slurm limits one in between."""
    groups = ["/"]
    with suppress(OSError):
        lines = (line.split(":", 2) for line in own_groups.read_text().splitlines())
        groups += [group for _, kinds, group in lines if {"", "memory"} & {*kinds.split(",")}]
    owns = [Path(group.lstrip("/")) for group in groups]
    above = {group for own in owns for group in (own, *own.parents)}
    files = [root / x / "memory.max" for x in above]
    files += [root / "memory" / x / "memory.limit_in_bytes" for x in above]  # Version 1.
    return list(filter(Path.exists, files))


@contextmanager
def spilling(folder: Path, above: int) -> Iterator[None]:
    """Inside it, inputs of more bytes go to files in `folder`, which last as long as they do."""
    token = _place.set((folder, above))
    try:
        yield
    finally:
        _place.reset(token)


def spills(size: int) -> bool:
    """Whether inputs of so many bytes go to a file."""
    return size > _place.get()[1]


def spilled(shape: Sequence[int], dtype: Any, among: int = 0) -> Any:
    """A new array in a file, or None if memory has room for it, and for the bytes it is `among`."""
    size, folder = math.prod(shape) * np.dtype(dtype).itemsize, _place.get()[0]
    if not (size and spills(max(size, among))) or np.dtype(dtype).hasobject:
        return None
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The inputs don't fit in memory, and need {size / 1e9:,.1f} GB in {folder}, which "
            f"has {free / 1e9:,.1f} GB free. Set METALEARN_CACHE to a folder on a larger disk."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # Or else a disk that fills up kills the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))


def blocks_of(array: Any) -> Iterator[slice]:
    """Runs of rows that are small enough to work on."""
    size = max(_BLOCK_BYTES * len(array) // max(array.nbytes, 1), 1)
    return (slice(start, start + size) for start in range(0, len(array), size))


def kept_rows(array: Any, kept: np.ndarray) -> np.ndarray:
    """`array[kept]`, for row numbers."""
    if (out := spilled((len(kept), *array.shape[1:]), array.dtype)) is None:
        return array[kept]
    return np.take(array, kept, 0, out, mode="clip")  # Other modes buffer it all.


def concatenated(arrays: Sequence[np.ndarray], dtype: Any = None) -> np.ndarray:
    """The rows of some arrays in turn, in C order and in any other `dtype`."""
    first, dtype = arrays[0], np.dtype(dtype or arrays[0].dtype)
    if len(arrays) == 1 and first.dtype == dtype and first.flags.c_contiguous:
        return first
    shape = sum(map(len, arrays)), *first.shape[1:]
    out = np.empty(shape, dtype) if (out := spilled(shape, dtype)) is None else out
    return np.concatenate(arrays, out=out, casting="unsafe")


def read_array(archive: Any, key: str, among: int = 0) -> np.ndarray:
    """`archive[key]`, of an open `.npz` file."""
    with archive.zip.open(f"{key}.npy") as member:
        shape, is_fortran, dtype = read_header(member)
        stored = shape[::-1] if is_fortran else shape
        if len(shape) < 2 or (out := spilled(stored, dtype, among)) is None:
            return archive[key]
        flat = out.reshape(-1)
        for block in blocks_of(flat):
            flat[block] = np.frombuffer(member.read(flat[block].nbytes), dtype, len(flat[block]))
    return out.T if is_fortran else out


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An `.npy` file's shape, whether it is in Fortran order, and its dtype."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
