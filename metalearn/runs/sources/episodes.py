"""Episodes: tasks whose classes and examples are drawn from a labelled data set."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder, Split, TaskSource, class_pool, load_dataset, load_split
from metalearn.data.arrays import checked_dataset
from metalearn.data.augmentation import with_rotated_classes
from metalearn.data.forms import form_of
from metalearn.data.sources import holds_images, list_dataset, resized
from metalearn.errors import InputError
from metalearn.runs.embedding import embedded
from metalearn.runs.settings import schema
from metalearn.runs.sources.source import Encode, Shape

_TO_ADAPT = (
    " To classify these very classes, you need no run: `metalearn adapt --support DATA --out NEW`."
)


class Episodes:
    """A `Source`. Its parts have no class in common."""

    def __init__(
        self,
        data: str | Dataset,
        options: schema.Data,
        split: Split | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        self._data, self._options, self._given_split = data, options, split
        self._backbone = backbone
        self._parts: dict[str, Dataset] = {}

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"data": self._data.name} if isinstance(self._data, Dataset) else {}

    @property
    def holds_vectors(self) -> bool:
        # Images can be slow to read, and a mistake in the settings shouldn't wait for them.
        if isinstance(self._data, str) and holds_images(self._data):
            return False
        return self._listed.inputs.ndim == 2

    @cached_property
    def description(self) -> dict[str, Any]:
        return {
            "name": self._dataset.name,
            "synthetic": self._dataset.synthetic,
            "digest": self._dataset.digest,
            "inputs": form_of(self._dataset.inputs),
            "classes": {part: list(names) for part, names in self._split._asdict().items()},
        }

    def through(self, backbone: Backbone) -> "Episodes":
        return Episodes(self._data, self._options, self._given_split, backbone)

    def examples(self, part: str) -> Dataset:
        if part not in self._parts:
            chosen = self._dataset.select(getattr(self._split, part))
            is_rotated = self._options.rotate_classes
            self._parts[part] = with_rotated_classes(chosen) if is_rotated else chosen
        return self._parts[part]

    def check(self, part: str, shape: Shape) -> None:
        if self._backbone:  # Labels are enough, and encoding takes long.
            pool = class_pool(self._listed, getattr(self._split, part))
        else:
            pool = class_pool(self.examples(part))
        try:
            pool.check(**shape._asdict())
        except InputError as error:
            advice = _TO_ADAPT if len(pool.sizes) < shape.ways else ""
            raise InputError(f"In the split's {part} classes: {error}{advice}") from None

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> TaskSource:
        examples = self.examples(part)
        return TaskSource(key, class_pool(examples), *encode(part, examples), **shape._asdict())

    def first_task_digest(self, tasks: TaskSource) -> str:
        rows = jax.jit(lambda tasks: tasks.episodes(np.zeros(1, np.int32)).support)(tasks)
        return hashlib.sha256(np.asarray(rows, "<i4").data).hexdigest()[:16]

    @cached_property
    def _dataset(self) -> Dataset:
        return embedded(self._backbone, self._listed) if self._backbone else self._listed

    @cached_property
    def _listed(self) -> Dataset:
        if self._backbone:
            return list_dataset(self._data, self._backbone.image_size)
        side = self._options.image_size
        shape = (side, side) if side else None
        if isinstance(self._data, Dataset):
            return resized(checked_dataset(self._data), shape)
        return load_dataset(self._data, image_shape=shape)

    @cached_property
    def _split(self) -> Split:
        return self._given_split or load_split(self._options.split, self._listed.class_names)
