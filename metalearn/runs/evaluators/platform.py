"""The devices of the command that wrote a result. No other part of the result depends on this."""

import logging
from collections.abc import Sequence
from typing import Any

from metalearn.platforms import describe_platform, leaves_a_gpu_idle
from metalearn.runs.evaluators.evaluator import Evaluator
from metalearn.training.progress import note

logger = logging.getLogger(__name__)


def announce_platform(devices: Sequence[Any]) -> None:
    """Says what a run is about to compute on."""
    found = describe_platform(devices)
    count = f"{found['devices']} device{'s' * (found['devices'] > 1)}"
    if found["processes"] > 1:
        count += f" in {found['processes']} processes"
    note(f"Platform: {found['name'].upper()} ({found['model']}), {count}.")
    if leaves_a_gpu_idle():
        logger.warning(
            "This machine has a GPU, but JAX can't use it, so the run is on the CPU. For NVIDIA's, "
            'run pip install "jax[cuda12]", and check that nvidia-smi shows it. To choose the CPU, '
            "set JAX_PLATFORMS=cpu."
        )


PLATFORM = Evaluator(
    entry="platform", evaluate=lambda judged, result: describe_platform(judged.run.devices)
)
