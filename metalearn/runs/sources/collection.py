"""A run's data set and its split. Files are read when they are first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Split
from metalearn.data.reading import Reading
from metalearn.data.sources import holds_images, list_dataset, read_dataset
from metalearn.data.splits import split_of
from metalearn.data.summary import announce
from metalearn.runs.embedding import embedded
from metalearn.runs.settings import schema


@dataclass(frozen=True, eq=False)
class Collection:
    """What episodes and natural tasks are both made from. `given_split` stands in for `--split`."""

    data: str | Dataset
    options: schema.Data
    reading: Reading
    given_split: Split | None = None
    backbone: Backbone | None = None

    @cached_property
    def shows_images(self) -> bool:
        """Images can be slow to read, and a mistake in the settings shouldn't wait for them."""
        return isinstance(self.data, str) and holds_images(self.data)

    @property
    def holds_vectors(self) -> bool:
        """Whether the inputs are feature vectors."""
        return not self.shows_images and self.listed.inputs.ndim == 2

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the data itself fixes."""
        return {"data": self.data.name} if isinstance(self.data, Dataset) else {}

    @cached_property
    def listed(self) -> Dataset:
        """The examples, before any backbone."""
        if self.backbone is None:
            side = self.options.image_size
            return read_dataset(self.data, self.reading, (side, side) if side else None)
        if isinstance(self.data, Dataset) and self.data.inputs.dtype == object:
            return self.data
        return list_dataset(self.data, self.reading, (self.backbone.image_size,) * 2)

    @cached_property
    def dataset(self) -> Dataset:
        """The examples that the run reads."""
        if self.backbone is None:
            return self.listed
        announce(self.listed)
        return embedded(self.backbone, self.listed)

    @cached_property
    def split(self) -> Split:
        """Of the natural tasks, or else of the classes."""
        return self.given_split or split_of(self.listed, self.options.split, self.reading)

    @property
    def description(self) -> dict[str, Any]:
        """What identifies it, in a record."""
        return {name: getattr(self.dataset, name) for name in ("name", "synthetic", "digest")}

    def announce(self) -> None:
        """Says what was read, unless that was said before a backbone's long work."""
        if self.backbone is None:
            announce(self.listed)
