"""What a run needs to know of where its tasks come from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.backbones.backbone import check_kind
from metalearn.data import Dataset, Encoder, Split
from metalearn.data.cache import cache_folder
from metalearn.data.dataset import InputKind, example_fingerprints
from metalearn.data.memory import memory_limit, spilling
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.loading import decoded, list_dataset
from metalearn.data.readers.options import Reading
from metalearn.data.readers.splits import fold_split, split_of
from metalearn.encoders.backbone import DEFAULT_TEXT_TRUNK, check_readable, embedded, note_cropping
from metalearn.errors import InputError
from metalearn.runs.plan import Plan, Shape
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import Config, names_in, schema
from metalearn.tasks import Examples, Task


class Tasks(Protocol):
    """An endless numbered list of independent tasks, as a pytree. A `TaskSource` is one."""

    @property
    def queries(self) -> int:
        """Of each class. With none, the tasks are joint sets."""

    def tasks(self, ids: Array) -> Task:
        """These tasks, as a batch."""

    def task(self, task_id: Array | int) -> Task:
        """One task, with no batch axis."""


Encode = Callable[[str, Dataset, int], Examples]
"""From a part's name and its data to the examples that a learner reads. They stay on disk if the
last argument's number of them wouldn't fit in memory."""


class Source(ABC):
    """The tasks of the parts `train`, `val` and `test`. Data is read when it is first needed.

    Attributes:
        fixed_settings: The settings that the data itself fixes.
        defaults: The settings that suit it, unless the user chooses others.
        default_trunk: The trunk that its inputs need, if they aren't images.
        task_sizes: The rows of each natural task, by part and by name.
        encoder_part: The part whose examples the encoder is learned on.
        has_class_pool: Whether each task's classes are drawn from a pool, as a `TaskSource`'s are.
    """

    has_class_pool = False

    def __init__(self) -> None:
        self.fixed_settings: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}
        self.default_trunk: str | None = None
        self.task_sizes: dict[str, dict[str, int]] = {}
        self.encoder_part = "train"
        self._fingerprints: dict[str, np.ndarray] = {}

    @cached_property
    @abstractmethod
    def record(self) -> DataRecord:
        """What the run's folder and its result say of the data."""

    @abstractmethod
    def examples(self, part: str) -> Dataset:
        """A part's examples, or a sample of them."""

    @abstractmethod
    def check(self, part: str, shape: Shape) -> None:
        """Raises `InputError` unless a part has such tasks."""

    @abstractmethod
    def tasks(self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode) -> Tasks:
        """A part's tasks, encoded either all at once or as they are drawn."""

    @abstractmethod
    def first_task_digest(self, tasks: Any) -> str:
        """Tells runs apart whose settings agree, but whose random numbers don't."""

    def prepare(self, plan: Plan, backbone: Backbone | None, *, is_new: bool = False) -> None:
        """Takes the plan and any backbone to read the data for, before any example."""
        return None

    def announce(self) -> None:
        """Says in one line what was read."""
        return None

    def fingerprints(self, part: str) -> np.ndarray:
        """What tells a part's examples from new ones."""
        if part not in self._fingerprints:
            self._fingerprints[part] = example_fingerprints(self.examples(part))
        return self._fingerprints[part]

    def certified_examples(self, part: str) -> Dataset | None:
        """The examples of a part that must be new and independent, if it has a fixed set."""
        return None

    def fresh_tasks(
        self, trained_on: Any, held_out: Any, config: Config
    ) -> tuple[Tasks, np.ndarray]:
        """Tasks like the training tasks that played no part in training, and their ids."""
        return trained_on, config.train_tasks + np.arange(config.gap_tasks, dtype=np.int32)


class DatasetSource(Source):
    """Tasks that are made from a data set's examples, which go through any backbone.

    Args:
        settings: Those of the data and of reading it. Its `data` may be a `Dataset`.
        listed: What `list_dataset` gave, or None for a set of images that is yet to be listed.
        split: One that stands in for `--split`.
    """

    def __init__(
        self, settings: Mapping[str, Any], listed: Dataset | None, split: Split | None
    ) -> None:
        super().__init__()
        given = {name: settings[name] for name in names_in(schema.Data) if name in settings}
        self._data: str | Dataset = given.pop("data", Config.data)
        self._options, self._reading = schema.Data(**given), Reading.of(settings)
        self._listing, self._given_split = listed, split
        self._is_announced, self._is_new = False, False
        self._backbone: Backbone | None = None
        self._parts: dict[str, Dataset] = {}
        if listed is not None:
            trunks = {InputKind.VECTORS: "none", InputKind.TEXTS: DEFAULT_TEXT_TRUNK}
            self.default_trunk = trunks.get(InputKind.of(listed.inputs))
            self.fixed_settings = _order_and_groups(listed, self._reading)
            if isinstance(self._data, Dataset):
                self.fixed_settings["data"] = listed.name

    def prepare(self, plan: Plan, backbone: Backbone | None, *, is_new: bool = False) -> None:
        self._backbone, self._is_new = backbone, is_new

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
        backbone = self._backbone
        side = backbone.image_size if backbone else self._options.image_size
        shape = (side, side) if side else None
        with large_inputs_on_disk():
            listed = self._listing or list_dataset(self._data, self._reading, shape)
            if backbone:
                check_kind(backbone, listed.inputs)
                return listed
            if InputKind.of(listed.inputs) is InputKind.TEXTS:
                raise InputError(f"{listed.name} holds texts. Leave out --trunk, or give hf:NAME.")
            return decoded(self._data, listed, shape)

    @cached_property
    def _dataset(self) -> Dataset:
        """The examples that the run reads."""
        if (backbone := self._backbone) is None:
            return self._listed
        if self._is_new:
            check_readable(backbone, self._listed)
        self.announce()
        if self._is_new:
            note_cropping(backbone, self._listed.inputs)
        with large_inputs_on_disk():
            return embedded(backbone, self._listed)

    @cached_property
    def _split(self) -> Split:
        """That of the natural tasks, or else of the classes."""
        if self._given_split:
            return self._given_split
        options, listed = self._options, self._listing or self._listed
        if options.fold >= max(options.folds, 1):
            raise InputError(f"--fold {options.fold} needs --folds above {options.fold}.")
        if not options.folds:
            return split_of(listed, options.split, self._reading)
        if options.split != "default":
            raise InputError("--folds and --split each choose the split. Give only one.")
        return fold_split(listed, options.folds, options.fold)

    def _record(self, **entries: Any) -> DataRecord:
        data = self._dataset
        return DataRecord(name=data.name, synthetic=data.synthetic, digest=data.digest, **entries)


def large_inputs_on_disk() -> AbstractContextManager[None]:
    """Inside it, inputs that don't fit in memory are kept in the cache, and not refused."""
    return spilling(cache_folder(), memory_limit())


def digest_of_rows(rows: Array) -> str:
    """A short hash of some row numbers."""
    return hashlib.sha256(np.asarray(rows, "<i4").data).hexdigest()[:16]


def _order_and_groups(listed: Dataset, reading: Reading) -> dict[str, Any]:
    """The settings for any time order and any groups, which must suit the kind of task."""
    settings = {}
    if listed.order is not None:
        if listed.tasks is None:
            raise InputError(
                "A time order is for natural tasks. Name each row's task with --task-column, "
                "or leave out --order-column."
            )
        settings["order_column"] = reading.order_column or "order"
    if listed.groups is not None:
        pairs = set(zip(listed.labels.tolist(), listed.groups.tolist(), strict=True))
        if listed.tasks is not None or len(pairs) > len(listed.class_names):
            raise InputError(
                "In a run, groups are of related classes, so each class must lie in one. For "
                "rows that come from one user or site, give --task-column in place of "
                "--group-column."
            )
        settings["group_column"] = reading.group_column or "group"
    return settings
