"""Episodes: tasks whose classes and examples are drawn from a labelled data set."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder, TaskSource, class_pool
from metalearn.data.augmentation import with_rotated_classes
from metalearn.data.forms import form_of
from metalearn.data.words import counted
from metalearn.errors import InputError
from metalearn.runs.sources.collection import Collection
from metalearn.runs.sources.source import Encode, Shape, Source, digest_of_rows

_TO_ADAPT = (
    " To classify these very classes, you need no run: `metalearn adapt --support DATA --out NEW`."
)


class Episodes(Source):
    """Its parts have no class in common."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._parts: dict[str, Dataset] = {}

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._collection.settings

    @property
    def holds_vectors(self) -> bool:
        return self._collection.holds_vectors

    @cached_property
    def description(self) -> dict[str, Any]:
        dataset, split = self._collection.dataset, self._collection.split
        return self._collection.description | {
            "inputs": form_of(dataset.inputs, dataset.features),
            "classes": {part: list(names) for part, names in split._asdict().items()},
        }

    def announce(self) -> None:
        self._collection.announce()

    def through(self, backbone: Backbone) -> "Episodes":
        return Episodes(replace(self._collection, backbone=backbone))

    def examples(self, part: str) -> Dataset:
        if part not in self._parts:
            chosen = self._collection.dataset.select(getattr(self._collection.split, part))
            is_rotated = self._collection.options.rotate_classes
            self._parts[part] = with_rotated_classes(chosen) if is_rotated else chosen
        return self._parts[part]

    def check(self, part: str, shape: Shape) -> None:
        listed = self._collection.listed
        if self._collection.backbone:  # Labels are enough, and encoding takes long.
            pool = class_pool(listed, getattr(self._collection.split, part))
        else:
            pool = class_pool(self.examples(part))
        try:
            pool.check(**shape._asdict())
        except InputError as error:
            advice = _TO_ADAPT if len(pool.sizes) < shape.ways else _to_leave_out(listed, shape)
            raise InputError(f"In the split's {part} classes: {error}{advice}") from None

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> TaskSource:
        examples = self.examples(part)
        return TaskSource(key, class_pool(examples), *encode(part, examples), **shape._asdict())

    def first_task_digest(self, tasks: TaskSource) -> str:
        rows = jax.jit(lambda tasks: tasks.episodes(np.zeros(1, np.int32)).support)(tasks)
        return digest_of_rows(rows)


def _to_leave_out(dataset: Dataset, shape: Shape) -> str:
    needed = shape.shots + shape.queries
    if (is_small := np.bincount(dataset.labels) < needed).all():
        return ""
    small = counted(is_small.sum(), "class")
    return f" Or leave out the data's {small} with fewer, by --min-class-size {needed}."
