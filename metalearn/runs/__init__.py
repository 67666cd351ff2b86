"""What the command line does: runs, reports and classifiers. Only these names are public."""

from metalearn.runs.adaptation import adapt
from metalearn.runs.classifier import Classifier, Predictions
from metalearn.runs.pipeline import Sweep, run
from metalearn.runs.reporting import report

__all__ = ["Classifier", "Predictions", "Sweep", "adapt", "report", "run"]
