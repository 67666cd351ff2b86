"""Opens what a run's stages left in its folder, and reads new data as that run read its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from metalearn.data import Dataset
from metalearn.data.dataset import Coded
from metalearn.data.readers.loading import Location
from metalearn.data.readers.options import Reading
from metalearn.encoders import AnyEncoder
from metalearn.errors import DamagedError, InputError
from metalearn.runs.records import RunRecord
from metalearn.runs.stages.components import Components, build_learner
from metalearn.runs.stages.meta_training import centred_on, centring_plan
from metalearn.runs.stages.plan import Plan
from metalearn.runs.stages.planning import saved_plan
from metalearn.runs.stages.scoring import best_saved
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import PyTree
from metalearn.text import listed


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A folder that was trained in, with its record and its plan."""

    folder: RunFolder
    record: RunRecord
    plan: Plan

    @classmethod
    def open(cls, folder: RunFolder, *, method: Any, trunk: Any) -> Self:
        """The run in a folder, given any `method` and `trunk` of the user's."""
        if (record := folder.required_record()).trained_on:
            raise InputError(f"{folder.path} holds only scores. Give the folder of the run itself.")
        return cls(folder, record, saved_plan(record, folder.path, method=method, trunk=trunk))

    @cached_property
    def encoder(self) -> AnyEncoder:
        """What brings a user's inputs to the form that the run's trunk reads."""
        return self.plan.inputs.encoder(self.record.data.inputs)

    @property
    def columns(self) -> dict[str, str]:
        """The headers that the run's table had for its labels, its tasks and the like."""
        return Reading.of(self.record.settings).columns

    def known_names(self, dataset: Dataset) -> list[str]:
        """Another data set's natural tasks, or else its classes, that the run learned from."""
        data = self.record.data
        return data.known_names(dataset, self.plan.parts_learned_from(data))

    def read(self, data: Location | Dataset, settings: Mapping[str, Any]) -> Dataset:
        """New examples. Columns that the settings don't name are the run's."""
        dataset = self.encoder.read_examples(data, Reading.of(settings, self.columns))
        has_classes, labels = self.plan.problem_type.has_classes, self.record.data.labels
        if (dataset.targets is None) != has_classes:
            needed = "a class" if has_classes else "a number to predict"
            raise InputError(f"The run needs {needed} for each example of {dataset.name}.")
        if labels is None or not has_classes:
            return dataset
        if unknown := [name for name in dataset.class_names if name not in labels]:
            raise InputError(
                f"{dataset.name} has the label {unknown[0]!r}, and the run's tasks all have these: "
                f"{listed(labels)}. Rename or remove it."
            )
        codes, names = Coded(dataset.labels, dataset.class_names).renamed(labels)
        return replace(dataset, labels=codes, class_names=names)

    def restore(self) -> tuple[Components, PyTree]:
        """The trained components, and the meta-learned state."""
        shapes = Components.shapes(self.plan, self.record.data.inputs)
        try:
            stages = {
                stage: self._required(self.folder.finished(stage).restore(template))[1]
                for stage, template in shapes.stages.items()
            }
            return (trained := shapes.replace(stages=stages)), self._state(trained)
        except DamagedError as error:
            raise InputError(
                f"The run in {self.folder.path} is damaged. Give its command again, to mend what "
                "it can."
            ) from error

    def _state(self, trained: Components) -> PyTree:
        plan, folder = self.plan, self.folder
        steps, checkpoints = plan.config.steps, folder.checkpoints("meta")
        if not plan.method.meta_trains or steps == 0:
            start = trained.first_state(build_learner(plan))
            return centred_on(self._centre(trained), start) if plan.centres else start
        # A run that is still training must not have its checkpoints touched.
        self._required(steps in checkpoints.steps())
        wanted = folder.result()["validation"]["best_step"] if plan.validates else steps
        template = trained.state_shapes()
        saved = checkpoints.restore(template) if wanted == steps else best_saved(folder, template)
        return self._required(saved if saved and saved[0] == wanted else None)[-1]

    def _centre(self, trained: Components) -> PyTree:
        steps, checkpoints = self.plan.config.centre_steps, self.folder.checkpoints("centre")
        self._required(steps in checkpoints.steps())
        template = trained.replace(plan=centring_plan(self.plan)).state_shapes()
        step, state = self._required(checkpoints.restore(template))
        return self._required(step == steps and state)

    def _required(self, found: Any) -> Any:
        if not found:
            raise InputError(
                f"The run in {self.folder.path} has not finished training. "
                "Give its command again to resume it."
            )
        return found
