"""A run's data set and its split. Files are read when they are first needed."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from metalearn.data import Dataset, Split
from metalearn.data.cache import cache_folder
from metalearn.data.dataset import InputKind
from metalearn.data.memory import memory_limit, spilling
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.loading import holds_images, list_dataset
from metalearn.data.readers.options import Reading
from metalearn.data.readers.splits import fold_split, name_hash, split_of
from metalearn.encoders.backbone import DEFAULT_TEXT_TRUNK
from metalearn.errors import InputError
from metalearn.runs.inputs import ImageShape, Inputs
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import schema
from metalearn.runs.sources.source import Source


def large_inputs_on_disk() -> AbstractContextManager[None]:
    """Inside it, inputs that don't fit in memory are kept in the cache, and not refused."""
    return spilling(cache_folder(), memory_limit())


@dataclass(frozen=True, eq=False)
class Collection:
    """A data set, as planning needs to know it.

    Attributes:
        data: What `--data` names, or the user's `Dataset`.
        options: The settings of the data.
        reading: How its files are read.
        given_split: A split that stands in for `--split`.
        is_listed: Whether `data` is what `list_dataset` has given already.
    """

    data: str | Dataset
    options: schema.Data
    reading: Reading
    given_split: Split | None = None
    is_listed: bool = False
    _listings: dict[ImageShape, Dataset] = field(default_factory=dict)

    @property
    def listed(self) -> Dataset:
        """The examples. Image files aren't decoded."""
        return self.listed_at(self.image_shape)

    def listed_at(self, shape: ImageShape) -> Dataset:
        """The examples. Images that can't wait to be decoded are brought to `shape`."""
        if self.is_listed and isinstance(self.data, Dataset):
            return self.data
        if shape not in self._listings:
            with large_inputs_on_disk():
                self._listings[shape] = list_dataset(self.data, self.reading, shape)
        return self._listings[shape]

    @property
    def image_shape(self) -> ImageShape:
        """The size that images are brought to, if one was asked for."""
        return (side, side) if (side := self.options.image_size) else None

    @cached_property
    def has_natural_tasks(self) -> bool:
        """Whether the data says which task each row is of."""
        if self._shows_images and not (self.reading.task_column or self.reading.target_column):
            return False
        if self.listed.tasks is None and self.listed.targets is not None:
            raise InputError(
                "Regression has no classes to make tasks from. Name each row's task with "
                "--task-column."
            )
        return self.listed.tasks is not None

    @property
    def holds_vectors(self) -> bool:
        """Whether the inputs are feature vectors."""
        return not self._shows_images and InputKind.of(self.listed.inputs) is InputKind.VECTORS

    @property
    def default_trunk(self) -> str | None:
        """The trunk that inputs need if they aren't images."""
        kind = InputKind.IMAGES if self._shows_images else InputKind.of(self.listed.inputs)
        return {InputKind.VECTORS: "none", InputKind.TEXTS: DEFAULT_TEXT_TRUNK}.get(kind)

    @property
    def has_columns(self) -> bool:
        """Whether each feature has units of its own, as an embedding's don't."""
        is_regression = self.listed.targets is not None
        return bool(self.listed.features) or (is_regression and self.holds_vectors)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that the data itself fixes."""
        fixed: dict[str, Any] = {"data": self.data.name} if isinstance(self.data, Dataset) else {}
        fixed |= self.design_settings
        if not self.has_natural_tasks:
            return fixed
        listed = self.listed
        fixed |= {"task_column": self.reading.task_column or "task", "rotate_classes": False}
        if listed.targets is not None:
            target_column = self.reading.target_column or listed.class_names[0]
            return fixed | {"target_column": target_column, "pretrain_epochs": 0}
        if (ways := len(listed.class_names)) < 2:
            raise InputError(f"{listed.name} has one class, and a classifier needs two or more.")
        return fixed | {"ways": ways, "train_ways": ways}

    @property
    def design_settings(self) -> dict[str, str]:
        """The settings for any time order and any groups, which must suit the kind of task."""
        if self._shows_images and not self.reading.names_columns:
            return {}
        listed, settings = self.listed, {}
        if listed.order is not None:
            if listed.tasks is None:
                raise InputError(
                    "A time order is for natural tasks. Name each row's task with --task-column, "
                    "or leave out --order-column."
                )
            settings["order_column"] = self.reading.order_column or "order"
        if listed.groups is not None:
            pairs = set(zip(listed.labels.tolist(), listed.groups.tolist(), strict=True))
            if listed.tasks is not None or len(pairs) > len(listed.class_names):
                raise InputError(
                    "In a run, groups are of related classes, so each class must lie in one. For "
                    "rows that come from one user or site, give --task-column in place of "
                    "--group-column."
                )
            settings["group_column"] = self.reading.group_column or "group"
        return settings

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The settings that suit the data, unless the user chooses others."""
        is_scaled = self.has_natural_tasks and (self.listed.targets is not None or self.has_columns)
        return {"unit_length": False} if is_scaled else {}

    @cached_property
    def task_sizes(self) -> dict[str, dict[str, int]]:
        """The rows of each natural task, by part and by name. Episodes have no entry.

        The tasks are in the order of their ids, so that the first few are a fair sample.
        """
        if not self.has_natural_tasks:
            return {}
        assert self.listed.tasks is not None
        sizes = dict(
            zip(self.listed.task_names, np.bincount(self.listed.tasks).tolist(), strict=False)
        )
        return {
            part: {name: sizes.get(name, 0) for name in sorted(names, key=name_hash)}
            for part, names in self.split(self.listed)._asdict().items()
        }

    def split(self, listed: Dataset) -> Split:
        """The split of the natural tasks, or else of the classes."""
        if self.given_split:
            return self.given_split
        options = self.options
        if options.fold >= max(options.folds, 1):
            raise InputError(f"--fold {options.fold} needs --folds above {options.fold}.")
        if not options.folds:
            return split_of(listed, options.split, self.reading)
        if options.split != "default":
            raise InputError("--folds and --split each choose the split. Give only one.")
        return fold_split(listed, options.folds, options.fold)

    @cached_property
    def _shows_images(self) -> bool:
        """Images can be slow to list, and a mistake in the settings shouldn't wait for them."""
        return isinstance(self.data, str) and holds_images(self.data)


class DatasetSource(Source):
    """Tasks that are made from the examples of a collection, which go through any backbone."""

    def __init__(self, collection: Collection, inputs: Inputs) -> None:
        self._collection, self._inputs, self._is_announced = collection, inputs, False
        self._parts: dict[str, Dataset] = {}

    def announce(self) -> None:
        if not self._is_announced:
            announce(self._listed)
        self._is_announced = True

    def examples(self, part: str) -> Dataset:
        if part not in self._parts:
            self._parts[part] = self._select(part)
        return self._parts[part]

    @abstractmethod
    def _select(self, part: str) -> Dataset:
        """A part's examples."""

    @cached_property
    def _listed(self) -> Dataset:
        """The examples, before any backbone."""
        collection = self._collection
        with large_inputs_on_disk():
            return self._inputs.read(collection.data, collection.listed_at, collection.image_shape)

    @cached_property
    def _dataset(self) -> Dataset:
        """The examples that the run reads."""
        with large_inputs_on_disk():
            return self._inputs.embed(self._listed, self.announce)

    def _record(self, **entries: Any) -> DataRecord:
        data = self._dataset
        return DataRecord(name=data.name, synthetic=data.synthetic, digest=data.digest, **entries)
