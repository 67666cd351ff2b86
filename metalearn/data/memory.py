"""Refuses arrays that can't fit in the machine, before they are made."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from metalearn.errors import InputError

_COPIES = 3
"""A run holds its data as loaded, by split and on the device; and a state while it saves it."""
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def machine_memory() -> int:
    """The bytes of the machine, or of the container, job or process if they may use fewer."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if sys.platform == "linux":  # Other systems don't enforce these.
        import resource

        limits = (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        sizes += [limit for limit in limits if limit != resource.RLIM_INFINITY]
    for path in _limit_files():
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text()))
    return min(sizes)


def memory_limit() -> int:
    """The most bytes that one array may take."""
    return machine_memory() // _COPIES


def check_memory(size: int, what: str, remedy: str) -> None:
    """Raises `InputError` if `size` bytes are more than a third of the memory."""
    if size > (limit := memory_limit()):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB. The limit is {limit / 1e9:,.1f} GB, a third "
            f"of this machine's memory, or of this process's limit. {remedy}"
        )


def _limit_files() -> Iterator[Path]:
    """Of this process's cgroups and all those above them. Slurm limits one in between."""
    groups = ["/"]
    with suppress(OSError):
        lines = (line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines())
        groups += [group for _, kinds, group in lines if {"", "memory"} & {*kinds.split(",")}]
    for own in (Path(group.lstrip("/")) for group in groups):
        for group in (own, *own.parents):
            yield _CGROUPS / group / "memory.max"
            yield _CGROUPS / "memory" / group / "memory.limit_in_bytes"  # Version 1.
