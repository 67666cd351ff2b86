"""The inputs and constants that both libraries' workloads share.

An `exact` workload is smaller, in float64 and without noise, so that its numbers can be compared.
The backbone stays in float32.
"""

import resource
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WAYS, FILTERS, FEATURES, ANCHORS = 5, 32, 128, 64
RATE, WEIGHT_STD, TASK_PENALTY, HYPER_PENALTY, NUM_TASKS = 1e-3, 0.01, 1.0, 3e-3, 100
INNER_STEPS, INNER_RATE = 5, 0.1
ADAPT_STEPS, ADAPT_RATE = 200, 0.1
RUN_STEPS, RUN_RATE, RUN_INNER_RATE, RUN_CLIP = 200, 0.25, 1e-4, 0.5
CLASSES, GROUP, DECAY, FEATURE_SCALE = 64, 32, 0.05, 5.0
BACKBONE, BACKBONE_SIDE = "facebook/dinov2-small", 112

Arrays = dict[str, np.ndarray]


class Job(NamedTuple):
    """`run` does the work once and gives its numbers. A slow version does only a `share` of it."""

    run: Callable[[], np.ndarray]
    share: float = 1.0


def peak_memory_mb() -> float:
    """The most that this process has held, with its imports and its compiler."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def inputs(workload: str, *, exact: bool) -> Arrays:
    """Random arrays in each workload's shapes. The first axis of the tasks' is the task or run."""
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return scale * random.standard_normal(shape, np.float64 if exact else np.float32)

    def labelled(part: str, tasks: int, count: int, *shape: int, scale: float = 1.0) -> Arrays:
        labels = np.tile(np.arange(count) % WAYS, (tasks, 1))
        return {f"{part}_x": normal(tasks, count, *shape, scale=scale), f"{part}_y": labels}

    kernels = {
        f"kernel_{block}": normal(3, 3, depth, FILTERS, scale=(9 * depth) ** -0.5)
        for block, depth in enumerate((3, FILTERS, FILTERS, FILTERS))
    }
    if workload == "lml_step":
        tasks = 2 if exact else 8
        support = labelled("support", tasks, 32, 32, 32, 3)
        return kernels | support | {"codes": normal(tasks, 32, ANCHORS)}
    if workload == "maml_step":
        tasks = 2 if exact else 4
        return (
            kernels
            | labelled("support", tasks, 25, 32, 32, 3)
            | labelled("query", tasks, 75, 32, 32, 3)
        )
    if workload == "pretraining_step":
        images = normal(4, GROUP, 32, 32, 3)
        return kernels | {
            "support_x": images,
            "support_y": random.integers(CLASSES, size=(4, GROUP)),
        }
    if workload == "backbone":  # At this size, the model's preprocessing only crops them.
        return {"photos": random.integers(256, size=(8 if exact else 512, 128, 128, 3), dtype="u1")}
    if workload == "frozen_tasks":
        tasks, scale = 10 if exact else 1000, FEATURES**-0.5
        return {
            **labelled("support", tasks, 250, FEATURES, scale=scale),
            **labelled("query", tasks, 75, FEATURES, scale=scale),
            "codes": normal(tasks, 250, ANCHORS),
            "predictor": normal(ANCHORS, FEATURES + 1),
        }
    runs, sizes = 10 if exact else 1000, {"support": 10, "query": 5}
    coins = {f"{part}_x": normal(runs, 4, count, 3) for part, count in sizes.items()}
    coins |= {f"{part}_y": normal(runs, 4, count, 1) for part, count in sizes.items()}
    return {name: (values > 0.25).astype(values.dtype) for name, values in coins.items()}
