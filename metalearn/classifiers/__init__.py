"""A classifier for one task: an encoder, a fitted learner, and what its held-out examples showed.

`metalearn.runs.adapt` makes one, and `Classifier.load` opens one that was saved.
"""

from metalearn.classifiers.classifier import Classifier
from metalearn.classifiers.decisions.top_class import Predictions
from metalearn.classifiers.decisions.value import PredictedValues
from metalearn.classifiers.scorecard import Scorecard

__all__ = ["Classifier", "PredictedValues", "Predictions", "Scorecard"]
