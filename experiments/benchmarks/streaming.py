"""How `embed`'s memory grows with the image files, and what a second call costs.

python -m experiments.benchmarks.streaming > experiments/results/streaming.json
"""

import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments.benchmarks.workloads.common import peak_memory_mb
from metalearn import runs

COUNTS = (2000, 20_000)
IMAGE_SIZE = 112


def write_photos(folder: Path, count: int) -> None:
    """Distinct 256×256 JPEG files, in ten classes."""
    random = np.random.default_rng(count)
    for number in range(count):
        (path := folder / str(number % 10) / f"{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize(
            (256, 256)
        ).save(path)


def measure(folder: Path) -> dict[str, Any]:
    """One call, with the default backbone."""
    start = time.perf_counter()
    features = runs.embed(folder, out=folder.with_suffix(".npz"), image_size=IMAGE_SIZE)["x"]
    return {
        "files": len(features),
        "seconds": time.perf_counter() - start,
        "peak_memory_mb": peak_memory_mb(),
        "features_mb": features.nbytes / 1e6,
    }


if __name__ == "__main__":
    context, found = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["METALEARN_CACHE"] = scratch
        for count in COUNTS:
            write_photos(photos := Path(scratch, str(count)), count)
            with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
                first, second = pool.map(measure, [photos] * 2)
            found.append(first | {"seconds_again": second["seconds"]})
    print(json.dumps(found, indent=2))
