"""A classifier for one task: an encoder, a fitted learner, and what its held-out examples showed.

`metalearn.runs.adapt` makes one, by the steps in `fit.py`. `metalearn.runs.Classifier.load` opens
one that was saved.
"""

from metalearn.classifiers.classifier import Classifier, PredictedValues, Predictions
from metalearn.classifiers.scoring import Scorecard
from metalearn.classifiers.suggesting import suggest

__all__ = ["Classifier", "PredictedValues", "Predictions", "Scorecard", "suggest"]
