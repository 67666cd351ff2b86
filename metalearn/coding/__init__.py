"""Local coordinate coding: each point as weights on nearby anchors that sum to one."""

from metalearn.coding.anchors import alternating_step, kmeans_anchors
from metalearn.coding.codes import closed_form_codes, coding_objective, sparse_codes

__all__ = [
    "alternating_step",
    "closed_form_codes",
    "coding_objective",
    "kmeans_anchors",
    "sparse_codes",
]
