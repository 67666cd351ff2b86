"""What the command line does, from Python. Only these names are public.

A *run* meta-trains a method and scores it on new tasks, and keeps all that in a folder.

- `run` makes one, and a `Sweep` several. `resolve` gives their settings as a `Config`, and a
  `Method` puts your own learner behind those settings.
- `load` opens a run as a `TrainedRun`, `score` tries it on other data, and `report` compares runs.
- `adapt` learns a `Classifier` from your own examples, with or without a run.
- `embed` gives a pre-trained model's features of images.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metalearn.runs.classifiers.adaptation import adapt
    from metalearn.runs.classifiers.classifier import Classifier, PredictedValues, Predictions
    from metalearn.runs.embedding import embed
    from metalearn.runs.methods.method import Method
    from metalearn.runs.pipeline import Sweep, resolve, run
    from metalearn.runs.reports.report import report
    from metalearn.runs.settings import Config
    from metalearn.runs.stages.loading import load
    from metalearn.runs.store.trained_run import TrainedRun
    from metalearn.runs.transfer import score

__all__ = [
    "Classifier",
    "Config",
    "Method",
    "PredictedValues",
    "Predictions",
    "Sweep",
    "TrainedRun",
    "adapt",
    "embed",
    "load",
    "report",
    "resolve",
    "run",
    "score",
]

_NAMES_BY_MODULE = {
    "classifiers.adaptation": ["adapt"],
    "classifiers.classifier": ["Classifier", "PredictedValues", "Predictions"],
    "embedding": ["embed"],
    "methods.method": ["Method"],
    "pipeline": ["Sweep", "resolve", "run"],
    "reports.report": ["report"],
    "settings": ["Config"],
    "stages.loading": ["load"],
    "store.trained_run": ["TrainedRun"],
    "transfer": ["score"],
}


def __getattr__(name: str) -> Any:
    """Imports a name when it is first used, so that the flags are read without loading JAX."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
