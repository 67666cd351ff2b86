"""Times each workload beside its peer's versions of the same computation, on a GPU if there is one.

    python -m experiments.benchmarks.against_pytorch [WORKLOAD ...]

It needs only the JAX stack and PyTorch. With the bench extra, it times pre-trained models too.
Each version has a process of its own, so that its peak memory is its own. They take turns.
"""

import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.workloads.common import PRETRAINED, Job, peak_memory_mb


class Workload(NamedTuple):
    """The versions to time, and how far their numbers may differ."""

    peer: str
    theirs: tuple[str, ...]
    ours: tuple[str, ...] = ("default",)
    tolerance: float = 1e-6


_BOTH = ("default", "bfloat16")
WORKLOADS = {
    "one_text": Workload("onnx", ("batches_of_1",), _BOTH, 1e-4),
    "many_texts": Workload("onnx", ("batches_of_16", "batches_of_64"), _BOTH, 1e-4),
    "lml_step": Workload("torch", ("loop", "channels_last", "vmap"), _BOTH),
    "noisy_runs": Workload("torch", ("batched",)),
    "solved_tasks": Workload("jax", ("adam",), tolerance=1e-3),
    "noisy_conv4": Workload("torch", ("vmap_of_20", "vmap_of_400")),
    "text_training": Workload("torch", ("transformers",), tolerance=1e-4),
    "maml_step": Workload("torch", ("loop", "channels_last", "vmap")),
    "frozen_tasks": Workload("torch", ("batched", "chunked"), ("adam",)),
    "backbone": Workload("torch", ("batches_of_8", "batches_of_32"), tolerance=1e-4),
    "pretraining_step": Workload("torch", ("loop", "channels_last")),
}
_TOLERANCE_IN_BFLOAT16 = 0.03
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
    peer, theirs, ours, tolerance = WORKLOADS[workload]
    versions = [(peer, name) for name in theirs] + [("jax", name) for name in ours]

    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, fresh, max_tasks_per_child=1) as checkers:
        numbers = list(checkers.map(partial(_numbers, workload), *zip(*versions, strict=True)))
    differences = [np.abs(x - numbers[0]).max() / np.abs(numbers[0]).max() for x in numbers]
    for (_, name), difference in zip(versions, differences, strict=True):
        if not difference < (_TOLERANCE_IN_BFLOAT16 if name == "bfloat16" else tolerance):
            raise SystemExit(f"In {workload}, {name} differs by {difference:.1e}.")

    with ExitStack() as stack:
        workers = {each: stack.enter_context(ProcessPoolExecutor(1, fresh)) for each in versions}
        first = {each: workers[each].submit(_start, workload, *each).result() for each in versions}
        times = [
            [workers[each].submit(_timed).result() for each in versions] for _ in range(repeats)
        ]
        rows = {}
        for each, seconds, difference in zip(versions, np.array(times).T, differences, strict=True):
            row = {"seconds": statistics.median(seconds), "difference": float(difference)}
            row |= workers[each].submit(_footprint).result()
            row["compile_seconds"] = max(first[each] - row["seconds"] * row["share_timed"], 0)
            rows[each[1]] = row

    best = min(rows[name]["seconds"] for name in theirs)
    return {
        "ours": {name: rows[name] | {"speed": best / rows[name]["seconds"]} for name in ours},
        peer: {name: rows[name] for name in theirs},
    }


def main(workloads: list[str], repeats: int = 5) -> dict[str, Any]:
    """Runs those workloads or, if none are named, all that the installed packages allow."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The processes share one GPU.
    # Imported here, so that PyTorch's processes don't load JAX.
    from metalearn.training import default_devices, describe_platform

    platform = describe_platform(default_devices())
    os.environ["BENCHMARK_DEVICE"] = "cuda" if platform["name"] == "gpu" else "cpu"
    has_extra = find_spec("transformers") and find_spec("onnxruntime")
    workloads = workloads or [x for x in WORKLOADS if has_extra or x not in PRETRAINED]
    return {
        "device": platform["model"],
        "cores": os.cpu_count(),
        "versions": {package: version(package) for package in ("jax", "torch")},
        "repeats": repeats,
        **{workload: compare(workload, repeats) for workload in workloads},
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1:]), indent=2))
