"""Moved."""

from metalearn.learners.gradient_based.maml import reptile as reptile
