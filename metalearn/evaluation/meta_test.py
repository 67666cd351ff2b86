"""Moved."""

from metalearn.evaluation.predicting import accuracy as accuracy
from metalearn.evaluation.predicting import score_task as score_task
