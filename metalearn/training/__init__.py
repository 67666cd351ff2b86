"""The training loop, checkpoints, and ways to map across tasks.

`train` runs any step function, and saves its state to `Checkpoints`. `batch_order` deals a fixed
set of tasks into batches.

A `TaskMap` turns a function of one task into a function of a batch, as `jax.vmap` does. Give a
learner `chunked` as its `map_tasks` to bound memory, or `sharded` to use several devices. `placed`
and `gathered` move arrays onto those devices and back.
"""

from metalearn.platforms import describe_platform
from metalearn.tasks import TaskMap, placed
from metalearn.training.checkpoints import Checkpoints
from metalearn.training.devices import default_devices
from metalearn.training.loop import batch_order, train
from metalearn.training.mapping import chunked, gathered, sharded

__all__ = [
    "Checkpoints",
    "TaskMap",
    "batch_order",
    "chunked",
    "default_devices",
    "describe_platform",
    "gathered",
    "placed",
    "sharded",
    "train",
]
