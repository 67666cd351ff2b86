"""Opens what a run's stages left in its folder."""

import os
from functools import cache, partial
from typing import Any

import numpy as np

from metalearn.data.forms import Form
from metalearn.errors import DamagedError, InputError
from metalearn.runs.sources import Source, find_source
from metalearn.runs.stages.centring import centred_on, centring_plan
from metalearn.runs.stages.encoder import Encodings, encoded_tasks, suited_source
from metalearn.runs.stages.parts import (
    assemble_encoder,
    blank_stages,
    blank_state,
    build_learner,
    first_state,
)
from metalearn.runs.stages.plan import Plan, stream_key
from metalearn.runs.stages.planning import saved_plan
from metalearn.runs.stages.resuming import data_differences
from metalearn.runs.stages.theorems import theorems_of
from metalearn.runs.stages.validation import best_saved
from metalearn.runs.store.folder import RunFolder
from metalearn.runs.store.trained_run import TrainedRun
from metalearn.tasks import PyTree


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
    run = RunFolder(folder)
    plan, record = open_run(run, method=method, trunk=trunk)
    result, form = run.result(), record["data"]["inputs"]
    stages, state = trained_parts(run, plan, form)
    encoder = assemble_encoder(plan, stages, form)
    encodings: Encodings = {}
    source = cache(partial(_same_data, plan, record, data))
    learner = build_learner(plan)

    def tasks(part: str) -> Any:
        return encoded_tasks(plan, source(), encoder, encodings, part)

    def theorems(**constants: float) -> dict[str, Any]:
        return theorems_of(plan, source(), stages, learner, state, tasks("train"), **constants)

    return TrainedRun(
        learner=learner,
        state=state,
        encoder=encoder.replace(standard=_standard(form)),
        config=plan.config,
        result=result,
        _tasks=tasks,
        _theorems=theorems,
        _adaptation_key=stream_key(plan.config, "adaptation"),
    )


def open_run(folder: RunFolder, *, method: Any, trunk: Any) -> tuple[Plan, dict[str, Any]]:
    """The plan and the record of a folder that was trained in."""
    record = folder.required_record()
    if "trained_on" in record:
        raise InputError(f"{folder.path} holds only scores. Give the folder of the run itself.")
    return saved_plan(record, folder.path, method=method, trunk=trunk), record


def trained_parts(folder: RunFolder, plan: Plan, form: Form) -> tuple[dict[str, Any], PyTree]:
    """The encoder's stages, and the meta-learned state."""
    stages = blank_stages(plan, form)
    try:
        for stage, template in stages.items():
            stages[stage] = _required(folder, folder.finished(stage).restore(template))[1]
        return stages, _trained_state(folder, plan, stages, form)
    except DamagedError as error:
        raise InputError(
            f"The run in {folder.path} is damaged. Give its command again, to mend what it can."
        ) from error


def _standard(form: Form) -> tuple[np.ndarray, np.ndarray] | None:
    if "centre" not in form:
        return None
    return np.array(form["centre"], np.float32), np.array(form["scale"], np.float32)


def _trained_state(folder: RunFolder, plan: Plan, stages: dict[str, Any], form: Form) -> PyTree:
    steps, checkpoints = plan.config.steps, folder.checkpoints("meta")
    if not plan.method.meta_trains or steps == 0:
        start = first_state(plan, build_learner(plan), stages, form)
        return centred_on(_centre(folder, plan, stages, form), start) if plan.centres else start
    # A run that is still training must not have its checkpoints touched.
    _required(folder, steps in checkpoints.steps())
    wanted = folder.result()["validation"]["best_step"] if plan.validates else steps
    template = blank_state(plan, stages, form)
    saved = checkpoints.restore(template) if wanted == steps else best_saved(folder, template)
    return _required(folder, saved if saved and saved[0] == wanted else None)[-1]


def _centre(folder: RunFolder, plan: Plan, stages: dict[str, Any], form: Form) -> PyTree:
    checkpoints = folder.checkpoints("centre")
    _required(folder, plan.config.centre_steps in checkpoints.steps())
    step, state = _required(
        folder, checkpoints.restore(blank_state(centring_plan(plan), stages, form))
    )
    return _required(folder, step == plan.config.centre_steps and state)


def _required(folder: RunFolder, found: Any) -> Any:
    if not found:
        raise InputError(
            f"The run in {folder.path} has not finished training. "
            "Give its command again to resume it."
        )
    return found


def _same_data(plan: Plan, record: dict[str, Any], data: Any) -> Source:
    settings, saved = record["settings"], record["data"]
    if isinstance(data, str | os.PathLike):
        settings, data = settings | {"data": os.fspath(data)}, None
    try:
        source = suited_source(plan, find_source(data, settings, saved))
        problems = data_differences(source.description, saved)
    except InputError:
        if data is not None:
            raise
        problems = [f"{settings['data']!r} can't be read from here, or was an object"]
    if problems:
        raise InputError(
            f"The tasks need the run's own data: {problems[0]}. Give `load` its data=."
        )
    return source
