"""Local coordinate coding: each point as weights on nearby anchors that sum to one.

*Anchors* are a few reference points, spread over the data. A point's *code* is the weights that
rebuild it from the anchors, with little weight on far ones. LML predicts a task's prior from its
examples' codes. Find anchors with `kmeans_anchors`, refine them with `alternating_step` if you
wish, and code points with `closed_form_codes` or `sparse_codes`.

Points are `[points, width]`, anchors `[anchors, width]` and codes `[points, anchors]`. `locality`
is the price of weight on far anchors, against the error of rebuilding the point.
"""

from metalearn.coding.anchors import alternating_step, kmeans_anchors
from metalearn.coding.codes import closed_form_codes, coding_objective, sparse_codes

__all__ = [
    "alternating_step",
    "closed_form_codes",
    "coding_objective",
    "kmeans_anchors",
    "sparse_codes",
]
