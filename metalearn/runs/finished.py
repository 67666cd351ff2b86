"""A finished run: what its stages left in its folder, and `load`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from metalearn.backbones import Backbone
from metalearn.data import Dataset, Encoder, Split
from metalearn.data.dataset import Coded
from metalearn.data.readers.loading import Location
from metalearn.data.readers.options import Reading
from metalearn.encoders import AnyEncoder, BackboneEncoder
from metalearn.errors import DamagedError, InputError
from metalearn.evaluation import NoTheoremError, evaluate_theorems
from metalearn.learners import Learner
from metalearn.runs.backbone import backbone_params, first_state, without_backbone
from metalearn.runs.components import Components, build_learner
from metalearn.runs.contract import warn_of_other_code
from metalearn.runs.encode import Encodings, encoded_tasks
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import Plan, stream_key
from metalearn.runs.planning import saved_plan
from metalearn.runs.recipe import changes
from metalearn.runs.records import RunRecord
from metalearn.runs.settings import Config
from metalearn.runs.sources import Source, find_source
from metalearn.runs.train import best_saved, centred_on, centring_plan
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
        if self.plan.backbone is None:
            return self.record.data.inputs
        encoder = BackboneEncoder.of(self.plan.backbone, self.record.data.inputs)
        return encoder.with_arrays(self.backbone_params)

    @cached_property
    def backbone_params(self) -> dict[str, np.ndarray]:
        """Those that the run has trained, by their paths."""
        return backbone_params(self._restored[1]) if self.plan.config.train_backbone else {}

    @property
    def backbone(self) -> Backbone | None:
        """Any backbone, as the run left it."""
        return self.encoder.pretrained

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
        dataset = self.encoder.read(data, Reading.of(settings, self.columns))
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
        trained, state = self._restored
        return trained, without_backbone(trained, state) if self.backbone_params else state

    @cached_property
    def _restored(self) -> tuple[Components, PyTree]:
        shapes = Components.shapes(self.plan, self.record.data.inputs)
        warn_of_other_code(shapes, self.folder.path)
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
        if plan.config.train_backbone and steps == 0:
            return first_state(trained)
        if not plan.method.meta_trains or steps == 0:
            start = trained.first_state(build_learner(plan))
            return centred_on(self._centre(trained), start) if plan.centres else start
        # A run that is still training must not have its checkpoints touched.
        self._required(steps in checkpoints.steps())
        wanted = folder.result()["validation"]["best_step"] if plan.validates else steps
        template = trained.state_shapes()
        if plan.config.train_backbone:
            template = jax.eval_shape(first_state, trained)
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


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TrainedRun:
    """A finished run, as `load` gives it.

    Attributes:
        learner: The run's learner, on one device.
        state: Its meta-learned state: the best one, if the run was validated.
        encoder: From the data's inputs to the learner's inputs and codes.
        config: The settings.
        result: The content of `result.json`.
    """

    learner: Learner
    state: PyTree
    encoder: Encoder
    config: Config
    result: dict[str, Any]
    _run: FinishedRun
    _source: Callable[[], Source]
    _encodings: Encodings = field(default_factory=dict)

    @property
    def backbone(self) -> Backbone | None:
        """That of an `hf:` trunk, with any weights that the run trained."""
        return self._run.backbone

    def tasks(self, part: str = "test") -> Any:
        """The run's `train`, `val` or `test` tasks, as its learner read them. This reads the data.

        It is a list like a `TaskSource`: `.task(i)` is task i, and `.tasks(ids)` is a batch.
        """
        if part not in Split._fields:
            raise InputError(f"A run has train, val and test tasks, and none called {part!r}.")
        plan, encoder = self._run.plan, self._run.restore()[0].encoder
        return encoded_tasks(plan, self._source(), encoder, self._encodings, part)

    def theorems(self, **constants: float) -> dict[str, Any]:
        """The LML paper's theorem for this state, as `--theorems` gives it. This reads the data.

        Args:
            **constants: Any of `delta`, `tradeoff`, `lipschitz` and `smoothness`, as in
                `metalearn.evaluation.evaluate_theorems`. The values are not certificates.

        Raises:
            NoTheoremError: Unless the run is of `lml` or `ml-a`, with the paper's prior.
        """
        trained, tasks = self._run.restore()[0], self.tasks("train")
        return theorems_of(trained, self._source(), self.learner, self.state, tasks, **constants)

    def adaptation_key(self, task_id: Array | int) -> Array:
        """The key with which the run adapted to a test or validation task, to repeat that."""
        return jax.random.fold_in(stream_key(self.config, "adaptation"), task_id)


def load(
    folder: str | os.PathLike[str], *, method: Any = None, trunk: Any = None, data: Any = None
) -> TrainedRun:
    """Opens a finished run. It imports nothing that the folder names.

    Args:
        folder: The run's folder.
        method: If the run had a method of your own: that object again, or its `pkg.module:name`.
        trunk: If the run had a trunk of your own: that object again, or its `pkg.module:name`. If
            its backbone's folder has moved: `hf:FOLDER`.
        data: The run's data again, for `.tasks`, if it was an object or has moved.

    Raises:
        InputError: If the run is unfinished or damaged, or was made with other objects.
    """
    run = FinishedRun.open(RunFolder(folder), method=method, trunk=trunk)
    result = run.folder.result()
    trained, state = run.restore()
    return TrainedRun(
        learner=build_learner(run.plan),
        state=state,
        encoder=trained.encoder.replace(standard=trained.inputs.standard),
        config=run.plan.config,
        result=result,
        _run=run,
        _source=cache(partial(_same_data, run, data)),
    )


def _same_data(run: FinishedRun, data: Any) -> Source:
    settings = run.record.settings
    if data is not None:
        settings = settings | {"data": os.fspath(data) if isinstance(data, os.PathLike) else data}
    try:
        source = find_source(settings, run.record.data)
        source.prepare(run.plan, run.backbone)
        problems = list(changes(run.plan.record(source.record), run.record, "data").values())
    except InputError:
        if not isinstance(data, str | os.PathLike | None):
            raise
        problems = [f"{settings['data']!r} can't be read from here, or was an object"]
    if problems:
        raise InputError(
            f"The tasks need the run's own data: {problems[0]}. Give `load` its data=."
        )
    return source


def theorems_of(
    trained: Components,
    source: Source,
    learner: Learner,
    state: PyTree,
    tasks: Any,
    **constants: float,
) -> dict[str, Any]:
    """The theorem on the run's training `tasks`, at its δ unless `constants` has another."""
    plan, encoder, points = trained.plan, trained.encoder, None
    plan.check_one_shape("train", NoTheoremError)
    if encoder.embedder is not None:
        points = encoded_tasks(plan, source, Encoder(trunk=encoder.embedder), {}, "train")
    return evaluate_theorems(
        stream_key(plan.config, "theorems"),
        learner,
        state,
        tasks,
        anchors=encoder.anchors,
        points=points,  # type: ignore[arg-type]
        **{"delta": plan.config.delta} | constants,
    )
