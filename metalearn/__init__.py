"""Meta-learning with generalisation guarantees, in functional JAX."""

from metalearn import bounds, coding, data, evaluation, learners, models, training
from metalearn.errors import InputError
from metalearn.evaluation import certify
from metalearn.learners.lml import lml
from metalearn.learners.ml_a import ml_a
from metalearn.learners.ml_am import ml_am
from metalearn.learners.ml_pl import ml_pl
from metalearn.learners.scratch import scratch
from metalearn.tasks import Breakdown, Examples, Gaussian, Task

__all__ = [
    "Breakdown",
    "Examples",
    "Gaussian",
    "InputError",
    "Task",
    "bounds",
    "certify",
    "coding",
    "data",
    "evaluation",
    "learners",
    "lml",
    "ml_a",
    "ml_am",
    "ml_pl",
    "models",
    "scratch",
    "training",
]
