"""A run's tasks with other codes, so that priors can be compared on the very same examples."""

from collections.abc import Mapping

import jax
from jax import Array

from metalearn.coding import kmeans_anchors
from metalearn.data import Encoder, TaskSource

Sources = Mapping[str, TaskSource]
"""The tasks of each part of the split."""


def recoded(sources: Sources, points: Mapping[str, Array], count: int) -> tuple[Array, Sources]:
    """K-means anchors of the training points, and the tasks with their points' closed-form codes.

    `points` has a row for each input of each part.
    """
    anchors = kmeans_anchors(jax.random.key(0), points["train"], count)
    encode = jax.jit(Encoder.__call__)
    return anchors, {
        part: source.replace(codes=encode(Encoder(anchors=anchors), points[part])[1])
        for part, source in sources.items()
    }
