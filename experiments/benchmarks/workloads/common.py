"""The inputs and constants that both libraries' workloads share.

An `exact` workload is smaller, in float64 and without noise, so that its numbers can be compared.
Pre-trained models stay in float32.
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
MINILM, MINILM_IN_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
NOISY_FILTERS, NOISY_CLIP, NOISY_STD = 16, 0.1, 0.01
TEXT_WAYS, TEXT_TOKENS, TEXT_LENGTH, TEXT_RATE = 20, 18, 10**0.5, 5e-5
PRETRAINED = ("backbone", "one_text", "many_texts", "text_training")
_WORDS = "my card is lost please book a table for two tomorrow what time does the bank open"

Arrays = dict[str, np.ndarray]


class Job(NamedTuple):
    """`run` does the work once and gives its numbers. A slow version does only a `share` of it."""

    run: Callable[[], np.ndarray]
    share: float = 1.0


def peak_memory_mb() -> float:
    """The most that this process has held, with its imports and its compiler."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def texts(count: int) -> list[str]:
    """Requests of 11 tokens on average, as CLINC150's are."""
    random, words = np.random.default_rng(0), _WORDS.split()
    lengths = random.gamma(6, 1.4, count).astype(int) + 1
    return [" ".join(random.choice(words, size)) for size in lengths]


def inputs(workload: str, *, exact: bool) -> Arrays:
    """Random arrays in each workload's shapes. The first axis of the tasks' is the task or run."""
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return scale * random.standard_normal(shape, np.float64 if exact else np.float32)

    def labelled(part: str, tasks: int, count: int, *shape: int, scale: float = 1.0) -> Arrays:
        labels = np.tile(np.arange(count) % WAYS, (tasks, 1))
        return {f"{part}_x": normal(tasks, count, *shape, scale=scale), f"{part}_y": labels}

    channels, filters = (1, NOISY_FILTERS) if workload == "noisy_conv4" else (3, FILTERS)
    kernels = {
        f"kernel_{block}": normal(3, 3, depth, filters, scale=(9 * depth) ** -0.5)
        for block, depth in enumerate((channels, filters, filters, filters))
    }
    if workload == "noisy_conv4":  # As in `omniglot_noisy_proto.toml`.
        shape = 4 if exact else 400, WAYS, 28, 28, 1
        return kernels | labelled("support", *shape) | labelled("query", *shape)
    if workload in {"one_text", "many_texts"}:
        count = 1 if workload == "one_text" else 50 if exact else 2000
        return {"texts": np.array(texts(count))}
    if workload == "text_training":
        return {"texts": np.array(texts(3 * TEXT_WAYS))}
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
    if workload in {"frozen_tasks", "solved_tasks"}:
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
