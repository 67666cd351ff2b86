"""What the command line does: whole experiments, and classifiers. Only these names are public."""

from metalearn.runs.adaptation import adapt
from metalearn.runs.classifier import Classifier, Predictions
from metalearn.runs.pipeline import Sweep, run

__all__ = ["Classifier", "Predictions", "Sweep", "adapt", "run"]
