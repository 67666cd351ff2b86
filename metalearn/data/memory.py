"""Refuses arrays that can't fit in the machine, before they are made."""

from contextlib import suppress
from pathlib import Path

import psutil

from metalearn.errors import InputError

_COPIES = 3
"""A run holds its data as loaded, by split and on the device; and a state while it saves it."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """The bytes of the machine, or of the container or the process if they may use fewer."""
    sizes = [psutil.virtual_memory().total]
    if psutil.LINUX:  # Other systems don't enforce these.
        limits = (
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        )
        sizes += [limit for limit in limits if limit != psutil.RLIM_INFINITY]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


def check_memory(size: int, what: str, remedy: str) -> None:
    """Raises `InputError` if `size` bytes are more than a third of the memory."""
    if size > (limit := machine_memory() // _COPIES):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB. The limit is {limit / 1e9:,.1f} GB, a third "
            f"of this machine's memory, or of this process's limit. {remedy}"
        )
