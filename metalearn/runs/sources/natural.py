"""Natural tasks: the data says which task each row is of, and the split is by task."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.data import Dataset, Encoder, NaturalTasks, Split
from metalearn.data.memory import check_memory
from metalearn.data.tasks.natural import support_in_words
from metalearn.encoders import ImageEncoder, VectorEncoder, array_encoder
from metalearn.errors import InputError
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.independence import IN_TIME_ORDER, row_fingerprints
from metalearn.evaluation.problems import Problem
from metalearn.runs.inputs import Inputs
from metalearn.runs.records import DataRecord, Target
from metalearn.runs.settings import Config
from metalearn.runs.sources.collection import Collection, DatasetSource
from metalearn.runs.sources.source import Encode, Shape, Tasks, digest_of_rows
from metalearn.text import counted

_SCORED_AT_A_TIME = 25


class Natural(DatasetSource):
    """Its parts have no task in common. After `trained_on`, the data is in that form already."""

    def __init__(
        self,
        collection: Collection,
        inputs: Inputs,
        encoder_part: str = "train",
        trained_on: DataRecord | None = None,
    ) -> None:
        super().__init__(collection, inputs)
        self.encoder_part, self._trained_on = encoder_part, trained_on
        self._sizes = collection.task_sizes

    def fingerprints(self, part: str) -> np.ndarray:
        """A table's row that several tasks have repeats by chance, and tells nothing."""
        if not self._collection.has_columns:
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
            small = sum(x <= shape.shots for sizes in self._sizes.values() for x in sizes.values())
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

    def task_population(self, problem: Problem) -> str:
        if self._listed.order is not None:
            raise NoCertificateError(IN_TIME_ORDER)
        return f"the {problem.bounded_name()} on new rows of that task, if its rows are independent"

    def mean_error_covers(self, problem: Problem, count: int) -> dict[str, str]:
        return {
            "predictor": "what the learner adapts to the task's support, as it was scored",
            "population": f"the {problem.bounded_name()} on a new task from the same environment, "
            f"if the {count} test tasks are independent draws from it, and its support is "
            + support_in_words(in_order=self._listed.order is not None),
        }

    def gap_covers(self, problem: Problem) -> str:
        return (
            f"the expected gap in {problem.bounded_name()} between the training tasks and new "
            "tasks from the same environment, over draws of those tasks and of the noise; not this "
            "run's own gap"
        )

    def _describe(self) -> DataRecord:
        check_memory(self._dataset.inputs.nbytes, "The natural tasks", "Give fewer rows.")
        inputs, target = self._standardisation()
        return self._record(
            inputs=inputs,
            target=target,
            classes={part: [] for part in Split._fields},
            labels=list(self._listed.class_names),
            tasks={part: list(sizes) for part, sizes in self._sizes.items()},
            encoder_tasks=None if self.encoder_part == "train" else list(self._sizes["val"]),
        )

    def _standardisation(self) -> tuple[VectorEncoder | ImageEncoder, Target | None]:
        """What standardises a table's columns and a regression's targets."""
        if self._trained_on:
            return self._trained_on.inputs, self._trained_on.target
        known, target = self._dataset.select_tasks(list(self._some_sizes(self.encoder_part))), None
        if known.targets is not None:
            target = Target(float(known.targets.mean()), float(known.targets.std()) or 1.0)
        fit = VectorEncoder.standardising if self._collection.has_columns else array_encoder
        return fit(known), target

    def _select(self, part: str) -> Dataset:
        chosen = self._dataset.select_tasks(list(self._sizes[part]))
        if self._trained_on:
            return chosen
        return replace(chosen, inputs=self.record.inputs.standardise(chosen.inputs))

    def _some_sizes(self, part: str) -> dict[str, int]:
        if not self._sizes[part]:
            raise InputError(
                f"The split has no {part} tasks, and this run needs some. Give a --split that has."
            )
        return self._sizes[part]
