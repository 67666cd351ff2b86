"""Whole experiments, as `metalearn run` does them. Only the names below are public."""

from metalearn.runs.pipeline import Sweep, run

__all__ = ["Sweep", "run"]
