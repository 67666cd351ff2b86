"""The training loop, checkpoints, and ways to map across tasks."""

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
