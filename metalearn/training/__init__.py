"""The training loop, checkpoints, and ways to map across tasks."""

from metalearn.training.checkpoints import Checkpoints
from metalearn.training.loop import batch_order, train
from metalearn.training.mapping import chunked, sharded

__all__ = ["Checkpoints", "batch_order", "chunked", "sharded", "train"]
