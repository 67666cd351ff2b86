"""Moved."""

from metalearn.learners.gradient_based.biased_regularisation import biased_ridge as biased_ridge
