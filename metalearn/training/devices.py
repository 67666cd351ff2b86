"""The devices that work is shared among, unless the user chooses others."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import jax

from metalearn.platforms import cpu_count

_MOST_CPU_DEVICES = 8
"""Each has its own copy of the data, and a step has too few tasks to fill dozens of them."""
_NO_UNROLLING = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
"""Unrolling the many short loops takes two fifths of the compiling, and saves a tenth at most."""


def default_devices() -> list[Any]:
    """The devices that a run takes by default, for `sharded`. They are all that JAX has.

    Call it before JAX starts: it then makes a CPU device of each core that the process may use, up
    to eight, and adds a flag to `XLA_FLAGS` that shortens compiling for the CPU. It leaves the CPU
    as it is if you have set the number of its devices, or joined other processes, whose numbers
    must agree.
    """
    has_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    is_chosen = has_flag or jax.config.values["jax_num_cpu_devices"] >= 0
    if not (is_chosen or jax.distributed.is_initialized()):
        split_cpu(min(cpu_count(), _MOST_CPU_DEVICES))
    return jax.devices()


def split_cpu(count: int) -> None:
    """Starts JAX with that many devices of the CPU, unless it has started."""
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        return
    # A batch of `linalg.solve` waits for threads of XLA's pool. With none to spare, it hangs.
    threads = max(2 * count, cpu_count())
    os.environ.setdefault("PJRT_NPROC", str(threads))
    if "xla_backend_extra_options" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {_NO_UNROLLING}".strip()
    with _new_threads_wait_their_turn() if threads > cpu_count() else nullcontext():
        jax.devices()


@contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """A spare thread that wakes would interrupt a busy one. Under Linux's batch policy it waits."""
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
