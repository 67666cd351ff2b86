"""Meta-learning with generalisation guarantees, in functional JAX.

Meta-learning learns from many small tasks, so that a new one needs only a few examples.

- **Learners.** `lml`, `maml`, `proto` and the other functions here each build one: four pure
  functions, `init`, `step`, `adapt` and `predict`. They read a `Task`, which is made of `Examples`.
- **Guarantees.** `certify_holdout` and `certify` bound one task's error with a stated probability.
  `calibrate_forecast` forecasts it from other tasks.
- **Whole runs.** `metalearn.runs` does what the command line does, from files to a classifier.
- **Building blocks** are in `learners`, `models`, `backbones`, `data`, `coding`, `training`,
  `evaluation` and `bounds`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metalearn import backbones, bounds, coding, data, evaluation, learners, models, training
    from metalearn.errors import InputError
    from metalearn.evaluation import calibrate_forecast, certify, certify_holdout
    from metalearn.learners.gradient_based.biased_regularisation import biased_regularisation
    from metalearn.learners.gradient_based.maml import fomaml, maml
    from metalearn.learners.gradient_based.metric import matching, proto
    from metalearn.learners.gradient_based.noisy import (
        noisy,
        noisy_fomaml,
        noisy_maml,
        noisy_reptile,
    )
    from metalearn.learners.gradient_based.reptile import reptile
    from metalearn.learners.gradient_based.ridge import biased_ridge
    from metalearn.learners.pac_bayes.lml import lml
    from metalearn.learners.pac_bayes.ml_a import ml_a
    from metalearn.learners.pac_bayes.ml_am import ml_am
    from metalearn.learners.pac_bayes.ml_pl import ml_pl
    from metalearn.learners.pac_bayes.scratch import scratch
    from metalearn.tasks import Breakdown, Examples, Gaussian, Task

__all__ = [
    "Breakdown",
    "Examples",
    "Gaussian",
    "InputError",
    "Task",
    "backbones",
    "biased_regularisation",
    "biased_ridge",
    "bounds",
    "calibrate_forecast",
    "certify",
    "certify_holdout",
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

_NAMES_BY_MODULE = {
    "errors": ["InputError"],
    "evaluation": ["calibrate_forecast", "certify", "certify_holdout"],
    "learners.gradient_based.biased_regularisation": ["biased_regularisation"],
    "learners.pac_bayes.lml": ["lml"],
    "learners.gradient_based.maml": ["fomaml", "maml"],
    "learners.gradient_based.metric": ["matching", "proto"],
    "learners.pac_bayes.ml_a": ["ml_a"],
    "learners.pac_bayes.ml_am": ["ml_am"],
    "learners.pac_bayes.ml_pl": ["ml_pl"],
    "learners.gradient_based.noisy": ["noisy", "noisy_fomaml", "noisy_maml", "noisy_reptile"],
    "learners.gradient_based.reptile": ["reptile"],
    "learners.gradient_based.ridge": ["biased_ridge"],
    "learners.pac_bayes.scratch": ["scratch"],
    "tasks": ["Breakdown", "Examples", "Gaussian", "Task"],
}


def __getattr__(name: str) -> Any:
    """Imports a name when it is first used: the command line must set up before JAX loads."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"metalearn.{module}"), name)
    if name in {*__all__, "errors", "tasks"}:
        return importlib.import_module(f"metalearn.{name}")
    raise AttributeError(f"module 'metalearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
