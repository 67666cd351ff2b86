"""What the command line does, from Python. Only these names are public.

A *run* meta-trains a method and scores it on new tasks, and keeps all that in a folder.

- `run` makes one, and a `Sweep` several. `resolve` gives their settings as a `Config`, and a
  `Method` puts your own learner behind those settings.
- `load` opens a run as a `TrainedRun`, `score` tries it on other data, and `report` compares runs.
- `adapt` learns a `Classifier` from your own examples, with or without a run.
- `embed` gives a pre-trained model's features of images.
"""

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
