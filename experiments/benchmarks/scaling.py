"""How time and memory grow with the tasks, in whole LML runs on random features.

python -m experiments.benchmarks.scaling
"""

import json
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX.proto.event_pb2 import Event

from experiments.benchmarks.workloads.common import peak_memory_mb
from metalearn.runs import run

BASE = {"train_tasks": 100, "test_tasks": 200, "chunk_size": 25, "steps": 1000}
CHANGES = [
    {},
    {"train_tasks": 1000},
    {"test_tasks": 2000},
    {"test_tasks": 2000, "chunk_size": 1000},
]


def read_events(folder: Path) -> Iterator[Event]:
    """A run's TensorBoard events. A record is a length and an event, each with a checksum."""
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        yield Event.FromString(content[12:end])
        content = content[end + 4 :]


def measure(change: dict[str, int]) -> dict[str, Any]:
    """One run's median time for a step, from the times of its events, and its peak memory."""
    settings: dict[str, Any] = BASE | change
    with tempfile.TemporaryDirectory() as folder:
        features = np.random.default_rng(0).standard_normal((10_000, 128), np.float32)
        np.savez(data := Path(folder, "data.npz"), x=features, y=np.arange(10_000) % 100)
        run(out=Path(folder, "run"), data=data, certify=False, tensorboard=True, **settings)
        events = list(read_events(Path(folder, "run", "tensorboard")))
    logged = [
        x.wall_time for x in events for value in x.summary.value if value.tag == "meta/objective"
    ]
    step_ms = 1000 * np.median(np.diff(logged)) / 10
    return settings | {"milliseconds_per_step": step_ms, "peak_memory_mb": peak_memory_mb()}


if __name__ == "__main__":
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        print(json.dumps(list(pool.map(measure, CHANGES)), indent=2))
