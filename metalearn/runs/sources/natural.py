"""Natural tasks: the data says which task each row is of, and the split is by task."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder, NaturalTasks, Split
from metalearn.data.memory import check_memory
from metalearn.data.readers.splits import name_hash
from metalearn.encoders import ImageEncoder, VectorEncoder, array_encoder
from metalearn.errors import InputError
from metalearn.evaluation.independence import row_fingerprints
from metalearn.evaluation.information import is_noisy
from metalearn.runs.components import build_learner
from metalearn.runs.plan import Plan, Shape
from metalearn.runs.records import DataRecord, Target
from metalearn.runs.settings import Config
from metalearn.runs.sources.source import DatasetSource, Encode, Tasks, digest_of_rows
from metalearn.text import counted

_SCORED_AT_A_TIME = 25


class Natural(DatasetSource):
    """Its parts have no task in common. After `trained_on`, the data is in that form already."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        listed: Dataset,
        split: Split | None,
        trained_on: DataRecord | None = None,
    ) -> None:
        super().__init__(settings, listed, split)
        self._trained_on, is_regression = trained_on, listed.targets is not None
        # A column has units of its own, as an embedding's features don't.
        self._has_columns = bool(listed.features) or (
            is_regression and self.default_trunk == "none"
        )
        self.defaults = {"unit_length": False} if is_regression or self._has_columns else {}
        self.fixed_settings |= {
            "task_column": self._reading.task_column or "task",
            "rotate_classes": False,
        }
        if is_regression:
            target_column = self._reading.target_column or listed.class_names[0]
            self.fixed_settings |= {"target_column": target_column, "pretrain_epochs": 0}
        elif (ways := len(listed.class_names)) < 2:
            raise InputError(f"{listed.name} has one class, and a classifier needs two or more.")
        else:
            self.fixed_settings |= {"ways": ways, "train_ways": ways}
        assert listed.tasks is not None
        sizes = dict(zip(listed.task_names, np.bincount(listed.tasks).tolist(), strict=False))
        # In the order of their ids, the first few tasks are a fair sample.
        self.task_sizes = {
            part: {name: sizes.get(name, 0) for name in sorted(names, key=name_hash)}
            for part, names in self._split._asdict().items()
        }

    def prepare(self, plan: Plan, backbone: Backbone | None, *, is_new: bool = False) -> None:
        super().prepare(plan, backbone, is_new=is_new)
        # A noisy method's bounds need a starting point that the training tasks had no part in.
        if not self._trained_on and is_noisy(build_learner(plan)):
            self.encoder_part = "val"

    def fingerprints(self, part: str) -> np.ndarray:
        """A table's row that several tasks have repeats by chance, and tells nothing."""
        if not self._has_columns:
            return super().fingerprints(part)
        examples = self.examples(part)
        assert examples.tasks is not None
        pairs = np.column_stack([row_fingerprints(examples), examples.tasks.astype("<u8")])
        distinct, counts = np.unique(np.unique(pairs, axis=0)[:, 0], return_counts=True)
        return distinct[counts == 1]

    def certified_examples(self, part: str) -> Dataset:
        return self.examples(part)

    def check(self, part: str, shape: Shape) -> None:
        if isinstance(shape.shots, tuple) or isinstance(shape.ways, tuple):
            raise InputError("Natural tasks take one number of shots, and no range. Give one.")
        smallest, size = min(self._some_sizes(part).items(), key=lambda task: task[1])
        if shape.queries and size <= shape.shots:
            small = sum(
                x <= shape.shots for sizes in self.task_sizes.values() for x in sizes.values()
            )
            raise InputError(
                f"The task {smallest!r} has {counted(size, 'row')}, which leaves no query after "
                f"{shape.shots} shots. Lower --shots, or leave out the data's "
                f"{counted(small, 'such task')} with --min-task-size {shape.shots + 1}."
            )

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> NaturalTasks:
        dataset = self.examples(part)
        examples = encode(part, dataset, 0)
        assert dataset.tasks is not None
        queries = shape.queries if part == "train" else None
        tasks = NaturalTasks.of(
            key, examples, dataset.tasks, shots=shape.shots, queries=queries, order=dataset.order
        )
        size = _SCORED_AT_A_TIME * (tasks.shots + tasks.queries) * examples.inputs[0].nbytes
        check_memory(size, "Tasks padded to the largest", "Keep fewer rows of the largest tasks.")
        return tasks

    def first_task_digest(self, tasks: NaturalTasks) -> str:
        return digest_of_rows(jax.jit(NaturalTasks.shuffled_rows)(tasks, np.int32(0)))

    def fresh_tasks(
        self, trained_on: Any, held_out: Any, config: Config
    ) -> tuple[Tasks, np.ndarray]:
        alike = held_out.replace(
            shots=trained_on.shots, queries=held_out.largest - trained_on.shots
        )
        return alike, np.arange(min(held_out.count, config.gap_tasks), dtype=np.int32)

    @cached_property
    def record(self) -> DataRecord:
        check_memory(self._dataset.inputs.nbytes, "The natural tasks", "Give fewer rows.")
        (inputs, target), labels = self._standardisation(), self._dataset.labels
        return self._record(
            inputs=inputs,
            target=target,
            classes={part: [] for part in Split._fields},
            labels=list(self._listed.class_names),
            commonest=0.0 if target else float(np.bincount(labels).max() / len(labels)),
            tasks={part: list(sizes) for part, sizes in self.task_sizes.items()},
            encoder_tasks=None if self.encoder_part == "train" else list(self.task_sizes["val"]),
        )

    def _standardisation(self) -> tuple[VectorEncoder | ImageEncoder, Target | None]:
        """What standardises a table's columns and a regression's targets."""
        if self._trained_on:
            return self._trained_on.inputs, self._trained_on.target
        known, target = self._dataset.select_tasks(list(self._some_sizes(self.encoder_part))), None
        if known.targets is not None:
            target = Target(float(known.targets.mean()), float(known.targets.std()) or 1.0)
        fit = VectorEncoder.standardising if self._has_columns else array_encoder
        return fit(known), target

    def _select(self, part: str) -> Dataset:
        chosen = self._dataset.select_tasks(list(self.task_sizes[part]))
        if self._trained_on:
            return chosen
        return replace(chosen, inputs=self.record.inputs.standardise(chosen.inputs))

    def _some_sizes(self, part: str) -> dict[str, int]:
        if not self.task_sizes[part]:
            raise InputError(
                f"The split has no {part} tasks, and this run needs some. Give a --split that has."
            )
        return self.task_sizes[part]
