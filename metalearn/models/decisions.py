"""Moved."""

from metalearn.models.network import predicted_class as predicted_class
from metalearn.models.network import zero_one_loss as zero_one_loss
