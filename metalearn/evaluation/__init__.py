"""Meta-testing, confidence intervals and certificates."""

from metalearn.evaluation.intervals import Interval, mean_interval
from metalearn.evaluation.meta_test import accuracy, score_task

__all__ = ["Interval", "accuracy", "mean_interval", "score_task"]
