"""A run's speed on data ten times the memory that it may use, against its speed in memory.

python -m experiments.benchmarks.out_of_core [--kind features]

It needs Linux, and two or three times the data's size on the disk. RLIMIT_DATA doesn't count the
system's cache of files, so the data is also dropped from that after every ten steps.
"""

import ctypes
import json
import mmap
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

CLASS_BYTES, CLASSES_IN_MEMORY = 10**7, 30
ROWS = {"images": ((32, 32, 3), "uint8"), "features": ((768,), "float32")}
SETTINGS: dict[str, Any] = {"ways": 5, "shots": 5, "train_tasks": 0, "task_batch": 4}
SETTINGS |= {"pretrain_epochs": 0, "test_tasks": 8, "certify": False}
METHODS: dict[str, dict[str, Any]] = {
    "images": {"method": "proto", "steps": 60},
    "features": {"method": "maml", "adapt_trunk": False, "steps": 300},
}


def write_data(path: Path, kind: str, classes: int) -> Path:
    """Each class is the same noise, about its own pattern."""
    (shape, dtype), random = ROWS[kind], np.random.default_rng(0)
    count = -(-CLASS_BYTES // np.empty(shape, dtype).nbytes)
    noise = random.integers(192, size=(count, *shape)).astype(dtype)
    header = {"descr": noise.dtype.str, "fortran_order": False, "shape": (classes * count, *shape)}
    np.savez(path, y=np.repeat(np.arange(classes, dtype=np.int32), count))
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w", force_zip64=True) as x:
        np.lib.format.write_array_header_1_0(x, header)
        for _ in range(classes):
            x.write((noise + random.integers(64, size=shape).astype(dtype)).tobytes())
    return path


def drop_from_memory(folder: Path) -> None:
    """Makes the next read of any file that this process has mapped there go to the disk."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if str(folder) in line:
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            extent = ctypes.c_void_p(start), ctypes.c_size_t(stop - start)
            ctypes.CDLL(None).madvise(*extent, mmap.MADV_DONTNEED)
    for link in Path("/proc/self/fd").iterdir():
        if link.is_symlink() and str(link.readlink()).startswith(f"{folder}/#"):
            os.fsync(int(link.name))
            os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(data: Path, kind: str, limit: int | None) -> dict[str, Any]:
    """One whole run. Its steps are timed from each line that it logs to the next."""
    if limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    from metalearn import runs

    cache, starts, stops = Path(os.environ["METALEARN_CACHE"]), [], []

    def now() -> list[float]:
        read = 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        return [time.perf_counter(), time.process_time(), read / 1e6]

    def on_logging(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and str(details[0]).endswith("metrics.jsonl") and details[1] == "a":
            stops.append(now())
            drop_from_memory(cache)
            starts.append(now())

    sys.addaudithook(on_logging)
    began = time.perf_counter()
    result = runs.run(out=data.with_suffix(""), data=data, **SETTINGS | METHODS[kind])
    seconds, cpu_seconds, read = np.median(np.subtract(stops[1:], starts[:-1]), 0) / 10
    return {
        "data_gb": data.stat().st_size / 1e9,
        "limit_gb": limit and limit / 1e9,
        "seconds_a_step": seconds,
        "cpu_seconds_a_step": cpu_seconds,
        "disk_mb_a_step": read,
        "seconds_in_all": time.perf_counter() - began,
        "accuracy": result["accuracy"]["mean"],
    }


def main(
    kind: Literal["images", "features"] = "images", limit_gb: float = 1.4, times: float = 10
) -> None:
    """Prints both runs' figures.

    Args:
        kind: Prototypical Networks on Conv4 for images, or MAML on frozen features.
        limit_gb: The memory that the run on the large data may use.
        times: How many times larger that data is.
    """
    limit, context = int(limit_gb * 1e9), multiprocessing.get_context("spawn")
    sizes = {
        "in_memory": (CLASSES_IN_MEMORY, None),
        "on_disk": (round(times * limit / CLASS_BYTES), limit),
    }
    found: dict[str, Any] = {"kind": kind}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["METALEARN_CACHE"] = scratch
        for name, (classes, allowed) in sizes.items():
            data = write_data(Path(scratch, f"{name}.npz"), kind, classes)
            with ProcessPoolExecutor(1, context) as pool:
                found[name] = pool.submit(measure, data, kind, allowed).result()
    for name, measured in {"speed": "seconds_a_step", "cpu_speed": "cpu_seconds_a_step"}.items():
        found[f"share_of_{name}"] = found["in_memory"][measured] / found["on_disk"][measured]
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    tyro.cli(main)
