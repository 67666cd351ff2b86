"""Moved."""

from metalearn.learners.gradient_based.learner import PlainRule as PlainRule
