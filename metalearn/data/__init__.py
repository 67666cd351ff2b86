"""Data sets, class splits, episodes, and the frozen encoder that learners read them through."""

from metalearn.data.arrays import dataset_from_arrays
from metalearn.data.dataset import Dataset, Split
from metalearn.data.encoder import Encoder, FrozenTrunk
from metalearn.data.environments import (
    BernoulliTasks,
    Environment,
    LinearTasks,
    LogisticTasks,
    SinusoidTasks,
)
from metalearn.data.episodes import ClassPool, Episodes, class_pool
from metalearn.data.natural import NaturalTasks
from metalearn.data.sources import load_dataset
from metalearn.data.splits import load_split
from metalearn.data.task_source import TaskSource

__all__ = [
    "BernoulliTasks",
    "ClassPool",
    "Dataset",
    "Encoder",
    "Environment",
    "Episodes",
    "FrozenTrunk",
    "LinearTasks",
    "LogisticTasks",
    "NaturalTasks",
    "SinusoidTasks",
    "Split",
    "TaskSource",
    "class_pool",
    "dataset_from_arrays",
    "load_dataset",
    "load_split",
]
