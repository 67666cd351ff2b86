"""The time and memory that a Parquet table takes to load, and to be refused if it is too large.

python -m experiments.benchmarks.tables > experiments/results/tables.json
"""

import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from experiments.benchmarks.workloads.common import peak_memory_mb
from metalearn import InputError
from metalearn.data import load_dataset

COUNTS, WIDTH = (50_000, 150_000, 500_000), 384
LIMIT = 2 * 10**9
"""A process that may use this many bytes refuses the largest table."""


def write_table(path: Path, count: int, layout: str) -> None:
    """With PyArrow's defaults, which put it all in one row group."""
    values = np.random.default_rng(0).standard_normal((count, WIDTH), np.float32)
    if layout == "vector":
        starts = np.arange(count + 1) * WIDTH
        columns = {"embedding": pa.ListArray.from_arrays(starts, values.ravel())}
    else:
        columns = {f"e{place}": values[:, place] for place in range(WIDTH)}
    pq.write_table(pa.table(columns | {"label": (np.arange(count) % 100).astype(str)}), path)


def measure(path: Path) -> dict[str, Any]:
    """One call. The memory is the whole process's, with Python and the libraries."""
    start = time.perf_counter()
    inputs = load_dataset(path).inputs
    return {
        "rows": len(inputs),
        "seconds": time.perf_counter() - start,
        "peak_memory_mb": peak_memory_mb(),
        "float32_mb": inputs.nbytes / 1e6,
    }


def seconds_to_refuse(path: Path) -> float:
    """Under `LIMIT`."""
    resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT))
    start = time.perf_counter()
    try:
        load_dataset(path)
    except InputError as error:
        if "The limit is" in str(error):
            return time.perf_counter() - start
        raise
    raise RuntimeError("It wasn't refused.")


if __name__ == "__main__":
    context, found = multiprocessing.get_context("spawn"), {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for layout in ("vector", "columns"):
            path, loads = Path(scratch, "table.parquet"), []
            for count in COUNTS:
                pool.submit(write_table, path, count, layout).result()
                loads.append(pool.submit(measure, path).result())
            refusal = pool.submit(seconds_to_refuse, path).result()
            found[layout] = {"loads": loads, "seconds_to_refuse": refusal}
    print(json.dumps(found, indent=2))
