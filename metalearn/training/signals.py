"""Moved."""

from metalearn.training.loop import HeldSignals as HeldSignals
