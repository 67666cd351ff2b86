"""Whole experiments, as `metalearn run` does them. `run` is the only public name here."""

from metalearn.runs.pipeline import run

__all__ = ["run"]
