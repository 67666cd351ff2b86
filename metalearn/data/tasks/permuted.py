"""Moved."""

from metalearn.data.tasks.synthetic import PermutedLabels as PermutedLabels
from metalearn.data.tasks.synthetic import SwappedPixels as SwappedPixels
