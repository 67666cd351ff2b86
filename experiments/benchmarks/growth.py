"""How a certificate's time grows with the classes, and a run's memory with one large class.

python -m experiments.benchmarks.growth
"""

import json
import multiprocessing
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import metalearn
from experiments.benchmarks.workloads.common import peak_memory_mb
from metalearn import data, runs

WIDTH = 128
CLASSES_AND_SIZES = [(12, 200), (120, 20), (1000, 10)]
TEST_CLASS_SIZES = [100, 10_000]


def clusters(sizes: list[int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and labels of overlapping classes of these sizes."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centres = 0.5 * random.standard_normal((len(sizes), WIDTH), np.float32)
    return centres[labels] + random.standard_normal((len(labels), WIDTH), np.float32), labels


def time_certificate(classes: int, size: int) -> dict[str, Any]:
    """The seconds of `runs.adapt`, compiling included, and of `certify` once it is compiled."""
    with tempfile.TemporaryDirectory() as folder:
        inputs, labels = clusters([20] * 30, seed=0)
        np.savez(path := Path(folder, "data.npz"), x=inputs, y=labels)
        runs.run(out=Path(folder, "run"), data=path, shots=5, test_tasks=1, certify=False)
        inputs, labels = clusters([size] * classes, seed=1)
        start = time.perf_counter()
        runs.adapt(Path(folder, "run"), support=data.dataset_from_arrays(inputs, labels))
        adapt_seconds = time.perf_counter() - start

    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    arrays = map(jnp.asarray, (inputs, labels, labels >= 0))
    support, learner = metalearn.Examples(*arrays, num_classes=classes), metalearn.scratch(None)
    key, task = jax.random.key(0), metalearn.Task(jnp.array(0), support)
    state = learner.init(key, jax.tree.map(lambda leaf: leaf[None], task))
    seconds = timeit.repeat(
        lambda: metalearn.certify(key, learner, state, support), number=1, repeat=3
    )
    row = {"classes": classes, "rows": len(labels)}
    return row | {"adapt_seconds": adapt_seconds, "certify_seconds": min(seconds)}


def measure_memory(largest: int, test_tasks: int = 50) -> dict[str, Any]:
    """The peak memory of a certified run, whose test classes have 100 rows but for one."""
    with tempfile.TemporaryDirectory() as folder:
        test_class = int(data.load_split("default", [str(i) for i in range(100)]).test[0])
        inputs, labels = clusters([largest if i == test_class else 100 for i in range(100)], seed=0)
        np.savez(path := Path(folder, "data.npz"), x=inputs, y=labels)
        runs.run(out=Path(folder, "run"), data=path, steps=100, test_tasks=test_tasks)
    return {"largest_class": largest, "peak_memory_mb": peak_memory_mb()}


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        times = list(pool.map(time_certificate, *zip(*CLASSES_AND_SIZES, strict=True)))
        memory = list(pool.map(measure_memory, TEST_CLASS_SIZES))
    print(json.dumps({"times": times, "memory": memory}, indent=2))
