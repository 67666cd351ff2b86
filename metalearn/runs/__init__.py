"""What the command line does: runs, reports and classifiers. Only these names are public."""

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
