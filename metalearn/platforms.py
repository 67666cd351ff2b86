"""What JAX computes on, and the sizes of block that suit it."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

_GPU_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/kfd")
"""What NVIDIA's and AMD's drivers make, whether or not JAX can use them."""


def by_platform(*, cpu: int, accelerator: int) -> int:
    """A CPU wants blocks that stay in its cache, and an accelerator blocks that keep it busy."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def describe_platform(devices: Sequence[Any]) -> dict[str, Any]:
    """What some devices are, as in the `platform` entry of a run's result.

    Args:
        devices: The JAX devices that did the work.

    Returns:
        Their kind as `name`, such as `cpu`, their `model`, and the numbers of `devices` and
            `processes`.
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
