"""Data sets, and the tasks that are drawn from them.

- `load_dataset` and `dataset_from_arrays` give a `Dataset`, and `load_split` parts its classes into
  those for training, validation and testing.
- An *episode* is a task made by drawing some classes (its *ways*) and, from each, some examples to
  learn from (its *shots*) and some to score on (its *queries*). A `TaskSource` draws episodes from
  a `class_pool`, and `task_sources` makes one for training and one for testing.
- A *natural task* is the rows of one user, site or other source. `NaturalTasks` lists them.
- `BernoulliTasks`, `CauchyTasks`, `LinearTasks`, `LogisticTasks` and `SinusoidTasks` are synthetic.
  `PermutedLabels` and `SwappedPixels` make many tasks of one set of images.
- An `Encoder` turns raw inputs into the features and codes that a learner reads.
"""

from typing import TYPE_CHECKING, Any

from metalearn.data.dataset import Dataset, Split
from metalearn.data.encoder import Encoder, FrozenTrunk
from metalearn.data.readers.arrays import dataset_from_arrays
from metalearn.data.readers.splits import load_split
from metalearn.data.tasks.episodes import TaskSource, class_pool
from metalearn.data.tasks.natural import NaturalTasks
from metalearn.data.tasks.sources import task_sources
from metalearn.data.tasks.synthetic import (
    BernoulliTasks,
    CauchyTasks,
    Environment,
    LinearTasks,
    LogisticTasks,
    PermutedLabels,
    SinusoidTasks,
    SwappedPixels,
)

if TYPE_CHECKING:
    from metalearn.data.readers.loading import load_dataset


def __getattr__(name: str) -> Any:
    """Reading files takes more libraries than the core has, so they wait until it is asked for."""
    if name != "load_dataset":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from metalearn.data.readers.loading import load_dataset

    return load_dataset


__all__ = [
    "BernoulliTasks",
    "CauchyTasks",
    "Dataset",
    "Encoder",
    "Environment",
    "FrozenTrunk",
    "LinearTasks",
    "LogisticTasks",
    "NaturalTasks",
    "PermutedLabels",
    "SinusoidTasks",
    "Split",
    "SwappedPixels",
    "TaskSource",
    "class_pool",
    "dataset_from_arrays",
    "load_dataset",
    "load_split",
    "task_sources",
]
