"""Times each workload beside PyTorch versions of the same computation. It needs the bench extra.

    python -m experiments.benchmarks.against_pytorch > experiments/results/against_pytorch.json

Each version has a process of its own, so that its peak memory is its own. They take turns. The
ratios are for `all_cores`, which is what the command line does by default.
"""

import importlib
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import tyro

from experiments.benchmarks.workloads.common import Job, peak_memory_mb

VERSIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "lml_step": {"jax": ("one_device", "all_cores"), "torch": ("loop", "channels_last", "vmap")},
    "maml_step": {"jax": ("one_device", "all_cores"), "torch": ("loop", "channels_last", "vmap")},
    "frozen_tasks": {"jax": ("one_device", "all_cores"), "torch": ("loop", "batched", "chunked")},
    "noisy_runs": {"jax": ("one_device", "all_cores"), "torch": ("loop", "batched")},
    "backbone": {"jax": ("one_device", "all_cores"), "torch": ("batches_of_8", "batches_of_32")},
    "pretraining_step": {"jax": ("one_device", "all_cores"), "torch": ("loop", "channels_last")},
}
_TOLERANCE, _TOLERANCE_IN_FLOAT32 = 1e-6, 1e-4
_TURN_SECONDS = 2.0
"""A short step is repeated, as in training. Once alone, it would time the caches warming up."""

_job: Job


def _build(workload: str, library: str, name: str, *, exact: bool) -> Job:
    module = importlib.import_module(f"experiments.benchmarks.workloads.in_{library}")
    return module.build(workload, name, exact=exact)


def _numbers(workload: str, library: str, name: str) -> np.ndarray:
    return _build(workload, library, name, exact=True).run()


def _start(workload: str, library: str, name: str) -> float:
    global _job
    _job = _build(workload, library, name, exact=False)
    return _timed(least_seconds=0) * _job.share


def _timed(least_seconds: float = _TURN_SECONDS) -> float:
    started, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - started < least_seconds:
        _job.run()
        runs += 1
    return (time.perf_counter() - started) / runs / _job.share


def _footprint() -> dict[str, float]:
    return {"peak_memory_mb": peak_memory_mb(), "share_timed": _job.share}


def compare(workload: str, repeats: int) -> dict[str, Any]:
    """One workload's medians and ratios, once all its versions have given the same numbers."""
    versions = [(library, name) for library, names in VERSIONS[workload].items() for name in names]

    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, fresh, max_tasks_per_child=1) as checkers:
        numbers = list(checkers.map(partial(_numbers, workload), *zip(*versions, strict=True)))
    difference = (
        max(np.abs(found - numbers[0]).max() for found in numbers) / np.abs(numbers[0]).max()
    )
    if not difference < (_TOLERANCE_IN_FLOAT32 if workload == "backbone" else _TOLERANCE):
        raise SystemExit(f"The versions of {workload} differ by {difference:.1e}.")

    with ExitStack() as stack:
        workers = {each: stack.enter_context(ProcessPoolExecutor(1, fresh)) for each in versions}
        first = {each: workers[each].submit(_start, workload, *each).result() for each in versions}
        times = [
            [workers[each].submit(_timed).result() for each in versions] for _ in range(repeats)
        ]
        rows: dict[str, dict[str, Any]] = {library: {} for library in VERSIONS[workload]}
        for each, seconds in zip(versions, zip(*times, strict=True), strict=True):
            median, footprint = (
                statistics.median(seconds),
                workers[each].submit(_footprint).result(),
            )
            warm_up = max(first[each] - median * footprint["share_timed"], 0)
            rows[each[0]][each[1]] = {"seconds": median, "compile_seconds": warm_up, **footprint}

    ours = rows["jax"]["all_cores"]["seconds"]
    ratios = {name: row["seconds"] / ours for name, row in rows["torch"].items()}
    return {
        "relative_difference": float(difference),
        **rows,
        "speed_against": {"best": min(ratios.values()), **ratios},
    }


def main(workloads: tuple[str, ...] = tuple(VERSIONS), repeats: int = 5) -> dict[str, Any]:
    """Runs the workloads on the CPU."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    # Imported here, so that PyTorch's processes don't load JAX.
    from metalearn.training import default_devices, describe_platform

    return {
        "cpu": describe_platform(default_devices())["model"],
        "cores": os.cpu_count(),
        "versions": {package: version(package) for package in ("jax", "torch")},
        "repeats": repeats,
        **{workload: compare(workload, repeats) for workload in workloads},
    }


if __name__ == "__main__":
    print(json.dumps(tyro.cli(main), indent=2))
