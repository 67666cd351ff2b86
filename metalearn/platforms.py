"""What JAX computes on, and the sizes of block that suit it."""

import math
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

_CGROUPS = Path("/sys/fs/cgroup")
_GPU_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/kfd")
"""What NVIDIA's and AMD's drivers make, whether or not JAX can use them."""


def by_platform(*, cpu: int, accelerator: int) -> int:
    """A CPU wants blocks that stay in its cache, and an accelerator blocks that keep it busy."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def cpu_count() -> int:
    """The cores that this process may use, within any container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUPS / x).read_text() for x in files).split())
            cores = min(cores or 1, math.ceil(quota / period)) if quota > 0 else cores
    return cores or 1


def whole_blocks(count: int, size: int) -> np.ndarray:
    """[blocks, size] row numbers. The last row fills the last block, so one program serves all."""
    return np.arange(count + -count % size).clip(max=count - 1).reshape(-1, size)


def describe_platform(devices: Sequence[Any]) -> dict[str, Any]:
    """The `platform` entry of a run's result, for the JAX devices that did the work.

    It has their kind as `name`, their `model`, and the numbers of `devices` and `processes`.
    """
    first = devices[0]
    return {
        "name": first.platform,
        "model": _cpu_model() if first.platform == "cpu" else first.device_kind,
        "devices": len(devices),
        "processes": len({device.process_index for device in devices}),
    }


def leaves_a_gpu_idle() -> bool:
    """Whether JAX is on the CPU of a machine with a GPU, though nobody asked for that."""
    was_asked = (jax.config.values["jax_platforms"] or "").startswith("cpu")
    return jax.default_backend() == "cpu" and not was_asked and any(map(os.path.exists, _GPU_FILES))


def _cpu_model() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return named[1]
    return platform.machine()
