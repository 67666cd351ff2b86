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

from metalearn.lazy import names_of_stub

# Reading files takes more libraries than the core has, so the names in `__init__.pyi` wait.
__getattr__, __dir__, __all__ = names_of_stub(__name__, __file__)
