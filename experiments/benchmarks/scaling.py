"""How time and memory grow with the tasks, in whole LML runs on random features.

python -m experiments.benchmarks.scaling > experiments/results/scaling.json
"""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from experiments.benchmarks.workloads.common import peak_memory_mb
from metalearn.runs import run
from metalearn.runs.folder import RunFolder

BASE = {"train_tasks": 100, "test_tasks": 200, "chunk_size": 25, "steps": 1000}
CHANGES = [
    {},
    {"train_tasks": 1000},
    {"test_tasks": 2000},
    {"test_tasks": 2000, "chunk_size": 1000},
]


def measure(change: dict[str, int]) -> dict[str, Any]:
    """One run's median time for a step, from the times of its log lines, and its peak memory."""
    settings: dict[str, Any] = BASE | change
    logged: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(
            RunFolder, "log", side_effect=lambda *_: logged.append(time.perf_counter())
        ),
    ):
        features = np.random.default_rng(0).standard_normal((10_000, 128), np.float32)
        np.savez(data := Path(folder, "data.npz"), x=features, y=np.arange(10_000) % 100)
        run(out=Path(folder, "run"), data=data, certify=False, **settings)
    step_ms = 1000 * np.median(np.diff(logged)) / 10
    return settings | {"milliseconds_per_step": step_ms, "peak_memory_mb": peak_memory_mb()}


if __name__ == "__main__":
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        print(json.dumps(list(pool.map(measure, CHANGES)), indent=2))
