from .dataset import Dataset as Dataset
from .dataset import Split as Split
from .encoder import Encoder as Encoder
from .encoder import FrozenTrunk as FrozenTrunk
from .readers.arrays import dataset_from_arrays as dataset_from_arrays
from .readers.loading import load_dataset as load_dataset
from .readers.splits import load_split as load_split
from .tasks.episodes import TaskSource as TaskSource
from .tasks.episodes import class_pool as class_pool
from .tasks.natural import NaturalTasks as NaturalTasks
from .tasks.sources import task_sources as task_sources
from .tasks.synthetic import BernoulliTasks as BernoulliTasks
from .tasks.synthetic import CauchyTasks as CauchyTasks
from .tasks.synthetic import Environment as Environment
from .tasks.synthetic import LinearTasks as LinearTasks
from .tasks.synthetic import LogisticTasks as LogisticTasks
from .tasks.synthetic import PermutedLabels as PermutedLabels
from .tasks.synthetic import SinusoidTasks as SinusoidTasks
from .tasks.synthetic import SwappedPixels as SwappedPixels

__all__: list[str]
