"""Natural tasks: the data says which task each row is of, and the split is by task."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder, NaturalTasks, Split
from metalearn.data.dataset import example_fingerprints
from metalearn.data.forms import Form, standard_form, standardised, targets_of
from metalearn.data.memory import check_memory
from metalearn.data.splits import name_hash
from metalearn.data.words import counted
from metalearn.errors import InputError
from metalearn.runs.sources.collection import Collection
from metalearn.runs.sources.source import Encode, Shape, Source, digest_of_rows
from metalearn.tasks import Examples

_SCORED_AT_A_TIME = 25


class Natural(Source):
    """Its parts have no task in common. Given a `form`, the data is in that form already."""

    def __init__(
        self, collection: Collection, encoder_part: str = "train", form: Form | None = None
    ) -> None:
        self._collection, self.encoder_part, self._given_form = collection, encoder_part, form
        self._parts: dict[str, Dataset] = {}

    @property
    def settings(self) -> Mapping[str, Any]:
        listed, task_column = self._collection.listed, self._collection.reading.task_column
        fixed = {"task_column": task_column or "task", "rotate_classes": False}
        if listed.targets is not None:
            target_column = self._collection.reading.target_column or listed.class_names[0]
            fixed |= {"target_column": target_column, "pretrain_epochs": 0}
        elif (ways := len(listed.class_names)) < 2:
            raise InputError(f"{listed.name} has one class, and a classifier needs two or more.")
        else:
            fixed |= {"ways": ways, "train_ways": ways}
        return self._collection.settings | fixed

    @property
    def defaults(self) -> Mapping[str, Any]:
        is_regression = self._collection.listed.targets is not None
        return {"unit_length": False} if is_regression or self._has_columns else {}

    @property
    def holds_vectors(self) -> bool:
        return self._collection.holds_vectors

    @cached_property
    def description(self) -> dict[str, Any]:
        return (
            self._collection.description
            | {
                "inputs": self._form,
                "classes": {part: [] for part in Split._fields},
                "labels": list(self._collection.listed.class_names),
                "tasks": {part: self._names(part) for part in Split._fields},
            }
            | ({} if self.encoder_part == "train" else {"encoder_tasks": self._names("val")})
        )

    def task_sizes(self, part: str) -> np.ndarray:
        listed = self._collection.listed
        assert listed.tasks is not None
        sizes = dict(zip(listed.task_names, np.bincount(listed.tasks), strict=False))
        return np.array([sizes.get(name, 0) for name in self._names(part)], int)

    def announce(self) -> None:
        self._collection.announce()

    def apart_from_training(self) -> "Natural":
        return Natural(self._collection, encoder_part="val")

    def through(self, backbone: Backbone) -> "Natural":
        return Natural(replace(self._collection, backbone=backbone), self.encoder_part)

    def fingerprints(self, part: str) -> np.ndarray:
        """A table's row that several tasks have repeats by chance, and tells nothing."""
        hashes, tasks = example_fingerprints(examples := self.examples(part)), examples.tasks
        if not self._has_columns or tasks is None:
            return hashes
        pairs = np.unique(np.column_stack([hashes, tasks.astype(hashes.dtype)]), axis=0)
        distinct, counts = np.unique(pairs[:, 0], return_counts=True)
        return distinct[counts == 1]

    def examples(self, part: str) -> Dataset:
        if part not in self._parts:
            chosen = self._collection.dataset.select_tasks(self._names(part))
            if self._given_form is None:
                chosen = replace(chosen, inputs=standardised(chosen.inputs, self._form))
            self._parts[part] = chosen
        return self._parts[part]

    def check(self, part: str, shape: Shape) -> None:
        sizes = self._some_sizes(part)
        if shape.queries and sizes.min() <= shape.shots:
            small = sum((self.task_sizes(x) <= shape.shots).sum() for x in Split._fields)
            raise InputError(
                f"The task {self._names(part)[sizes.argmin()]!r} has {counted(sizes.min(), 'row')}"
                f", which leaves no query after {shape.shots} shots. Lower --shots, or leave out "
                f"the data's {counted(small, 'such task')} with --min-task-size {shape.shots + 1}."
            )

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> NaturalTasks:
        dataset = self.examples(part)
        inputs, codes = encode(part, dataset)
        assert dataset.tasks is not None
        targets, mask = jnp.asarray(targets_of(dataset, self._form)), jnp.ones(len(inputs), bool)
        examples = Examples(inputs, targets, mask, codes, num_classes=len(dataset.class_names))
        queries = shape.queries if part == "train" else None
        tasks = NaturalTasks.of(key, examples, dataset.tasks, shots=shape.shots, queries=queries)
        size = _SCORED_AT_A_TIME * (tasks.shots + tasks.queries) * inputs[0].nbytes
        check_memory(size, "Tasks padded to the largest", "Keep fewer rows of the largest tasks.")
        return tasks

    def first_task_digest(self, tasks: NaturalTasks) -> str:
        return digest_of_rows(jax.jit(NaturalTasks.shuffled_rows)(tasks, np.int32(0)))

    @property
    def _has_columns(self) -> bool:
        """Whether each feature has units of its own, as an embedding's don't."""
        listed = self._collection.listed
        return bool(listed.features) or (listed.targets is not None and listed.inputs.ndim == 2)

    @cached_property
    def _form(self) -> Form:
        if self._given_form:
            return self._given_form
        self._some_sizes(self.encoder_part)
        fitted_on = self._collection.dataset.select_tasks(self._names(self.encoder_part))
        return standard_form(fitted_on, columns=self._has_columns)

    def _names(self, part: str) -> list[str]:
        """In the order of their ids, so that the first few are a fair sample."""
        return sorted(getattr(self._collection.split, part), key=name_hash)

    def _some_sizes(self, part: str) -> np.ndarray:
        if not len(sizes := self.task_sizes(part)):
            raise InputError(
                f"The split has no {part} tasks, and this run needs some. Give a --split that has."
            )
        return sizes
