"""Meta-learning with generalisation guarantees, in functional JAX."""

from metalearn import bounds, coding, data, evaluation, learners, models, training
from metalearn.errors import InputError
from metalearn.evaluation import certify
from metalearn.learners.biased_regularisation import biased_regularisation
from metalearn.learners.lml import lml
from metalearn.learners.maml import fomaml, maml
from metalearn.learners.metric import matching, proto
from metalearn.learners.ml_a import ml_a
from metalearn.learners.ml_am import ml_am
from metalearn.learners.ml_pl import ml_pl
from metalearn.learners.noisy import noisy, noisy_fomaml, noisy_maml, noisy_reptile
from metalearn.learners.reptile import reptile
from metalearn.learners.scratch import scratch
from metalearn.tasks import Breakdown, Examples, Gaussian, Task

__all__ = [
    "Breakdown",
    "Examples",
    "Gaussian",
    "InputError",
    "Task",
    "biased_regularisation",
    "bounds",
    "certify",
    "coding",
    "data",
    "evaluation",
    "fomaml",
    "learners",
    "lml",
    "maml",
    "matching",
    "ml_a",
    "ml_am",
    "ml_pl",
    "models",
    "noisy",
    "noisy_fomaml",
    "noisy_maml",
    "noisy_reptile",
    "proto",
    "reptile",
    "scratch",
    "training",
]
