"""The devices that work is shared among, unless the user chooses others."""

import os
from contextlib import suppress
from typing import Any

import jax
from joblib import cpu_count

_MOST_CPU_DEVICES = 8
"""Each has its own copy of the data, and a step has too few tasks to fill dozens of them."""


def default_devices() -> list[Any]:
    """The devices that a run takes by default, for `sharded`. They are all that JAX has.

    Call it before JAX starts: it then makes a CPU device of each core that the process may use, up
    to eight. It leaves the CPU as it is if you have set the number of its devices, or joined other
    processes, whose numbers must agree.
    """
    is_chosen = jax.config.values[
        "jax_num_cpu_devices"
    ] >= 0 or "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not (is_chosen or jax.distributed.is_initialized()):
        split_cpu(min(cpu_count(), _MOST_CPU_DEVICES))
    return jax.devices()


def split_cpu(count: int) -> None:
    """Makes that many devices of the CPU, unless JAX has started."""
    with suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", count)
        # A batch of `linalg.solve` waits for threads of XLA's pool. With none to spare, it hangs.
        os.environ.setdefault("PJRT_NPROC", str(max(2 * count, cpu_count())))
