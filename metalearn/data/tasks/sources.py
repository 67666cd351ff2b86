"""From a data set to its training and test episodes, in one call."""

from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn import coding
from metalearn.data.dataset import Dataset
from metalearn.data.encoder import Encoder
from metalearn.data.host_rows import kept_on_host
from metalearn.data.readers.splits import load_split
from metalearn.data.tasks.episodes import Count, TaskSource, class_pool
from metalearn.errors import InputError
from metalearn.models import fixed_features


def task_sources(
    key: Array, dataset: Dataset, *, ways: Count, shots: Count, queries: int = 15, anchors: int = 0
) -> tuple[TaskSource, TaskSource]:
    """The episodes of a data set's training classes, and those of its test classes.

    The split is the one that a run takes by default, so the validation classes are in neither.

    Args:
        key: Fixes the episodes, and any anchors.
        dataset: Vectors or images, as `load_dataset` gives them.
        ways: The number of classes in a task, or its range `(least, most)`.
        shots: The examples of each class that a task learns from, or their range.
        queries: The further examples of each class that it is scored on.
        anchors: How many anchors to find among the training classes' inputs, by k-means. Each
            input then has its code, which LML needs. Images are coded by their pixels.
    """
    if dataset.task_names or dataset.inputs.ndim == 1:
        raise InputError(
            "These episodes are drawn from classes of vectors or images. Embed texts first, or "
            "use NaturalTasks for a data set that has its own tasks."
        )
    split = dataset.split or load_split("default", dataset.class_names)
    anchor_key, *keys = jax.random.split(key, 3)
    inputs, codes = jax.device_put(kept_on_host(dataset.inputs)), None
    if anchors:
        points = fixed_features(None, {}, {}, jax.device_put(inputs[:]))
        is_old = np.isin(dataset.class_names, split.train)[dataset.labels]
        found = coding.kmeans_anchors(anchor_key, points[is_old], anchors)
        _, codes = jax.jit(Encoder.__call__)(Encoder(anchors=found), points)
    shape: dict[str, Any] = {"ways": ways, "shots": shots, "queries": queries}
    old, new = (
        TaskSource(own, class_pool(dataset, names), inputs, codes, **shape)
        for own, names in zip(keys, (split.train, split.test), strict=True)
    )
    return old, new
