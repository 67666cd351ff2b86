"""One run, from settings to `result.json`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from metalearn.errors import InputError
from metalearn.runs.components import Components, build_learner
from metalearn.runs.context import RunContext, devices_for, find_devices
from metalearn.runs.encode import Encodings, encoded_tasks, source_for, train_stages
from metalearn.runs.evaluators import evaluate
from metalearn.runs.evaluators.evaluation import (
    Evaluation,
    Independence,
    Training,
    announce_platform,
)
from metalearn.runs.folder import Events, RunFolder
from metalearn.runs.plan import Plan
from metalearn.runs.planning import Request, new_plan
from metalearn.runs.preflight import preflight
from metalearn.runs.recipe import (
    check_resume,
    copy_same_training,
    reusable_stages,
    same_result,
    scoring_changes,
    shared_stages,
)
from metalearn.runs.records import RunRecord
from metalearn.runs.reports.one_run import write_result
from metalearn.runs.settings import Config, flag
from metalearn.runs.sources import Source, find_data
from metalearn.runs.train import Validation, centred_on, learn_centre, meta_train
from metalearn.tasks import PyTree, placed
from metalearn.training.progress import note

logger = logging.getLogger(__name__)


def run(
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    reuse: str | PathLike[str] | None = None,
    method: Any = None,
    trunk: Any = None,
    data: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Meta-trains a method and scores it on new tasks, as `metalearn run` does.

    Its defaults are the command line's. Some differ from those of the learners' own functions,
    whose docstrings say where.

    Args:
        out: The run folder. A run that is already there is resumed.
        config: A TOML file of settings, which may also give `out` and `reuse`.
        reuse: Another run's folder, whose finished trunk, metric, auto-encoder and anchors are
            copied.
        method: What `--method` takes, any `Learner`, or a `Method`.
        trunk: What `--trunk` takes, or a Linen or NNX module. For a Linen one that is pre-trained,
            give `module.bind(variables)` or the pair of them.
        data: What `--data` takes, a `Dataset`, an `Environment` of classification tasks, or a dict
            of environments under `train`, `val` and `test`.
        **settings: The other flags of `metalearn run`, with _ for -. They override the file.

    Returns:
        The content of `result.json`.

    Raises:
        InputError: For a mistake in the data or the settings, before any long work.
    """
    return Sweep().run(
        out=out, config=config, reuse=reuse, method=method, trunk=trunk, data=data, **settings
    )


class Sweep:
    """Runs in one process that encode each set of images only once. Each gives what `run` would."""

    def __init__(self) -> None:
        self._encodings: Encodings = {}

    def run(self, **settings: Any) -> dict[str, Any]:
        """One run, which returns the content of its `result.json`.

        Args:
            **settings: The arguments of `metalearn.runs.run`.
        """
        return self._run(settings)

    def _run(
        self, settings: Mapping[str, Any], study: Sequence[RunFolder] | None = None
    ) -> dict[str, Any]:
        """Given the other folders of a `study`, nothing that is finished is done again."""
        request = Request.of(settings)
        if (folder := request.folders.get("out")) is None:
            raise InputError("The run needs a folder. Give one with --out.")
        # This comes before a user's code, which may start JAX.
        find_devices(request.chosen.get("devices", Config.devices))
        earlier = folder.record()
        folder.check_available()
        request = request.resuming(earlier)
        data = find_data(request.objects.get("data"), request.chosen)
        plan = new_plan(request, data, earlier)
        source = source_for(plan, data)
        if study is not None and earlier and (result := same_result(folder, plan, source.record)):
            return result
        shapes = preflight(plan, source)
        devices = devices_for(plan.config, source, ("train", plan.config.evaluate_on))
        reuse = _stages_to_reuse(request.folders.get("reuse"), plan, source)
        if study:
            copy_same_training(folder, study, plan, source.record)
            reuse = shared_stages(study, plan, source.record) | reuse

        with folder.locked(), ExitStack() as held:
            check_resume(folder, plan, source.record)
            source.announce()
            announce_platform(devices)
            _note_settings(plan, earlier)
            folder.begin(record := plan.record(source.record))
            folder.begin_training(record.settings, _seen(plan, source))
            others = _seen(plan, source, but=plan.config.evaluate_on)
            independence = Independence.of(source, plan, others)
            events = None
            if plan.config.tensorboard:
                events = held.enter_context(closing(Events(folder.path / "tensorboard")))
                events.restart(folder.metrics())
            context = RunContext(
                plan, folder, devices, record.data.problem(record.settings), events
            )
            trained = train_stages(context, source, shapes, reuse)
            judged = self._meta_trained(context, source, trained, record, independence)
            return write_result(folder, evaluate(judged))

    def _meta_trained(
        self,
        run: RunContext,
        source: Source,
        trained: Components,
        record: RunRecord,
        independence: Independence,
    ) -> Evaluation:
        plan, encoder, map_tasks = run.plan, trained.encoder, run.map_tasks
        tasks = partial(encoded_tasks, plan, source, encoder, self._encodings, devices=run.devices)
        learner, new_tasks = build_learner(plan, map_tasks), tasks(plan.config.evaluate_on)

        def start() -> PyTree:
            return placed(map_tasks, trained.first_state(learner))

        state, training = start(), None
        if plan.method.meta_trains:
            validation = Validation(run, learner, tasks("val"), state) if plan.validates else None
            trainer, old_tasks = build_learner(plan, map_tasks, training=True), tasks("train")
            if plan.centres:
                state = centred_on(learn_centre(run, old_tasks, trained), state)
            state, choice = meta_train(run, trainer, old_tasks, state, validation), None
            if validation:
                state, choice = validation.choose(state)
            training = Training(old_tasks, start, choice)
        return Evaluation(
            run=run,
            learner=learner,
            state=state,
            tasks=new_tasks,
            source=source,
            components=trained,
            training=training,
            record=record,
            independence=independence,
        )


def _seen(plan: Plan, source: Source, but: str = "") -> np.ndarray:
    """The fingerprints of the examples that shaped the state, or that chose it."""
    parts = plan.parts_learned_from(source.record)
    return np.concatenate([source.fingerprints(part) for part in parts if part != but])


def _stages_to_reuse(other: RunFolder | None, plan: Plan, source: Source) -> dict[str, RunFolder]:
    if other is None:
        return {}
    reusable, reasons = reusable_stages(other, plan, source.record)
    for reason in reasons:
        note(f"Not reused, {reason}.")
    return dict.fromkeys(reusable, other)


def _note_settings(plan: Plan, earlier: RunRecord | None) -> None:
    if plan.ignored:
        logger.warning("%s ignores %s.", plan.config.method, ", ".join(map(flag, plan.ignored)))
    if changes := scoring_changes(plan, earlier):
        logger.info("Since the last command, %s.", "; ".join(changes))
