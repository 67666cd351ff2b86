"""Episodes: tasks whose classes and examples are drawn from a labelled data set."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.compiling import UNOPTIMISED
from metalearn.data import Dataset, Encoder, TaskSource, class_pool
from metalearn.data.host_rows import HostRows
from metalearn.data.memory import memory_limit
from metalearn.data.tasks.augmentation import with_rotated_classes
from metalearn.data.tasks.episodes import extremes
from metalearn.encoders import VectorEncoder, array_encoder
from metalearn.encoders.backbone import embedded
from metalearn.errors import InputError
from metalearn.runs.plan import Shape
from metalearn.runs.records import DataRecord
from metalearn.runs.sources.source import DatasetSource, Encode, digest_of_rows
from metalearn.text import counted

_TO_ADAPT = (
    " To classify these very classes, you need no run: `metalearn adapt --support DATA --out NEW`."
)


class Episodes(DatasetSource):
    """Its parts have no class in common."""

    has_class_pool = True
    _embed_again: Callable[[Dataset], Dataset] | None = None

    def at_most_training_classes(self, count: int) -> int:
        """The count, or the number of training classes if that is known to be less."""
        return min(count, max(len(self._split.train), 2)) if self._listing else count

    def unembedded(self, part: str) -> Dataset:
        """A part's images or texts."""
        return self._listed.select(getattr(self._split, part))

    def embed_with(self, trained: Backbone, *, cache: bool) -> None:
        """From here on, a part's examples have this backbone's features."""
        self._embed_again = partial(embedded, trained, cache=cache)
        self._parts.clear()

    def check(self, part: str, shape: Shape) -> None:
        listed, shape = self._listed, Shape(*(extremes(count)[1] for count in shape))
        if self._options.rotate_classes:
            pool = class_pool(self.examples(part))
        else:  # Labels are enough, and a backbone takes long.
            pool = class_pool(listed, getattr(self._split, part))
        try:
            pool.check(**shape._asdict())
        except InputError as error:
            advice = _TO_ADAPT if len(pool.sizes) < shape.ways else _to_leave_out(listed, shape)
            raise InputError(f"In the split's {part} classes: {error}{advice}") from None

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> TaskSource:
        count = len(self._listed.labels) * (4 if self._options.rotate_classes else 1)
        examples = encode(part, dataset := self.examples(part), count)
        pool = class_pool(dataset)
        return TaskSource(key, pool, examples.inputs, examples.codes, **shape._asdict())

    def certified_examples(self, part: str) -> Dataset:
        """A rotation may equal its image. Groups are of classes here, so they excuse no copy."""
        return replace(self._part(part), groups=None)

    def first_task_digest(self, tasks: TaskSource) -> str:
        draw = jax.jit(TaskSource.episodes, compiler_options=UNOPTIMISED)
        return digest_of_rows(draw(tasks, np.zeros(1, np.int32)).support)

    @cached_property
    def record(self) -> DataRecord:
        classes = {part: list(names) for part, names in self._split._asdict().items()}
        return self._record(inputs=self._encoder, classes=classes)

    @cached_property
    def _encoder(self) -> Any:
        """If a table has gaps, its training classes fill them."""
        encoder, data = array_encoder(self._dataset), self._dataset
        if isinstance(encoder, VectorEncoder) and data.features and np.isnan(data.inputs).any():
            return encoder.filling(data.select(self._split.train).inputs)
        return encoder

    def _part(self, part: str) -> Dataset:
        data, names = self._dataset, getattr(self._split, part)
        if data.inputs.nbytes <= memory_limit() or data.features:
            return data.select(names)
        numbered = replace(data, inputs=np.arange(len(data.labels))).select(names)
        rows: Any = HostRows(data.inputs, numbered.inputs)
        return replace(numbered, inputs=rows)

    def _select(self, part: str) -> Dataset:
        if self._embed_again:
            return self._embed_again(self.unembedded(part))
        chosen = self._part(part)
        chosen = replace(chosen, inputs=self._encoder.standardise(chosen.inputs))
        return with_rotated_classes(chosen) if self._options.rotate_classes else chosen


def _to_leave_out(dataset: Dataset, shape: Shape) -> str:
    needed = shape.shots + shape.queries
    if (is_small := np.bincount(dataset.labels) < needed).all():
        return ""
    small = counted(is_small.sum(), "class")
    return f" Or leave out the data's {small} with fewer, by --min-class-size {needed}."
