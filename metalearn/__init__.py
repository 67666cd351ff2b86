"""Meta-learning with generalisation guarantees, in functional JAX."""

from metalearn import coding, data, evaluation, learners, models, training
from metalearn.errors import InputError
from metalearn.learners.lml import lml
from metalearn.learners.ml_a import ml_a
from metalearn.learners.scratch import scratch
from metalearn.tasks import Breakdown, Examples, Gaussian, Task

__all__ = [
    "Breakdown",
    "Examples",
    "Gaussian",
    "InputError",
    "Task",
    "coding",
    "data",
    "evaluation",
    "learners",
    "lml",
    "ml_a",
    "models",
    "scratch",
    "training",
]
