"""A finished run, in memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax
from jax import Array

from metalearn.data import Encoder, Split
from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.runs.settings import Config
from metalearn.runs.sources import Source, find_data
from metalearn.runs.stages.components import build_learner
from metalearn.runs.stages.encoder import Encodings, encoded_tasks, source_for
from metalearn.runs.stages.finished import FinishedRun
from metalearn.runs.stages.plan import stream_key
from metalearn.runs.stages.theorems import theorems_of
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import PyTree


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
    _tasks: Callable[[str], Any] = field(repr=False)
    _theorems: Callable[..., dict[str, Any]] = field(repr=False)
    _adaptation_key: Array = field(repr=False)

    def tasks(self, part: str = "test") -> Any:
        """The run's own tasks, as its learner read them. This reads the data.

        Args:
            part: `train`, `val` or `test`.

        Returns:
            A list like a `TaskSource`, whose `.task(i)` is task i and whose `.tasks(ids)` is a
                batch.
        """
        if part not in Split._fields:
            raise InputError(f"A run has train, val and test tasks, and none called {part!r}.")
        return self._tasks(part)

    def theorems(self, **constants: float) -> dict[str, Any]:
        """The LML paper's theorem for this state, as in `result["theorems"]`. This reads the data.

        Args:
            **constants: Any of `delta`, `tradeoff`, `lipschitz` and `smoothness`, as in
                `metalearn.evaluation.evaluate_theorems`. The values are not certificates.

        Raises:
            NoTheoremError: Unless the run is of `lml` or `ml-a`, with the paper's prior.
        """
        return self._theorems(**constants)

    def adaptation_key(self, task_id: Array | int) -> Array:
        """The key that the run adapted to one task with, so that you can repeat that.

        Args:
            task_id: The number of a test or validation task.
        """
        return jax.random.fold_in(self._adaptation_key, task_id)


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
    plan, result = run.plan, run.folder.result()
    trained, state = run.restore()
    encodings: Encodings = {}
    source, learner = cache(partial(_same_data, run, data)), build_learner(plan)

    def tasks(part: str) -> Any:
        return encoded_tasks(plan, source(), trained.encoder, encodings, part)

    def theorems(**constants: float) -> dict[str, Any]:
        return theorems_of(trained, source(), learner, state, tasks("train"), **constants)

    return TrainedRun(
        learner=learner,
        state=state,
        encoder=trained.encoder.replace(standard=trained.inputs.standard),
        config=plan.config,
        result=result,
        _tasks=tasks,
        _theorems=theorems,
        _adaptation_key=stream_key(plan.config, "adaptation"),
    )


def _same_data(run: FinishedRun, data: Any) -> Source:
    settings, saved = run.record.settings, run.record.data
    if isinstance(data, str | os.PathLike):
        settings, data = settings | {"data": os.fspath(data)}, None
    try:
        source = source_for(run.plan, find_data(data, settings, saved))
        problems = source.record.differences(saved)
    except InputError:
        if data is not None:
            raise
        problems = [f"{settings['data']!r} can't be read from here, or was an object"]
    if problems:
        raise InputError(
            f"The tasks need the run's own data: {problems[0]}. Give `load` its data=."
        )
    return source
