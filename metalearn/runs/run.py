"""One run, from its settings to `result.json`. `make_run` takes the steps in order."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from metalearn.errors import InputError
from metalearn.migrations.runs import resumed_settings
from metalearn.runs import recipe
from metalearn.runs.backbone import train_backbone
from metalearn.runs.context import RunContext, announce_platform, devices_for, find_devices
from metalearn.runs.contract import with_own_code_checked
from metalearn.runs.encode import Encodings, encoded_tasks, train_encoder
from metalearn.runs.evaluators import evaluate
from metalearn.runs.evaluators.evaluation import Evaluation, Independence
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import Plan
from metalearn.runs.planning import checked_arguments, new_plan
from metalearn.runs.preflight import check_data, checked_shapes
from metalearn.runs.records import RunRecord
from metalearn.runs.reports.one_run import write_result
from metalearn.runs.settings import Config, flag
from metalearn.runs.sources import Source, find_source
from metalearn.runs.train import meta_train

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
            give `module.bind(variables)`.
        data: What `--data` takes, a `Dataset`, an `Environment` of classification tasks, or a dict
            of environments under `train`, `val` and `test`.
        **settings: The other flags of `metalearn run`, with _ for -. They override the file.

    Returns:
        The content of `result.json`.

    Raises:
        InputError: For a mistake in the data or the settings, before any long work.
    """
    settings |= {"out": out, "config": config, "reuse": reuse}
    return make_run(settings | {"method": method, "trunk": trunk, "data": data}, encodings={})


def make_run(
    arguments: Mapping[str, Any], encodings: Encodings, study: Sequence[RunFolder] | None = None
) -> dict[str, Any]:
    """`run`. The runs of a `study` share their `encodings`, and repeat no finished work."""
    # 1. Plan: settle each setting, from what was given, the method, the data and any earlier run.
    given = checked_arguments(arguments)
    folder, reused = given.pop("out", None), given.pop("reuse", None)
    if folder is None:
        raise InputError("The run needs a folder. Give one with --out.")
    find_devices(given.get("devices", Config.devices))  # Before a user's code can start JAX.
    earlier = folder.record()
    folder.check_available()
    given = resumed_settings(earlier.settings, given) if earlier else given
    source = find_source(given)
    plan = new_plan(given, source, earlier)
    source.prepare(plan, plan.backbone, is_new=earlier is None)

    # 2. Check: refuse what can't work, before any training.
    check_data(plan, source)
    plan = with_own_code_checked(plan, source.record.inputs)
    record = plan.record(source.record)
    recipe.check_peers(record)
    if study is not None and (result := recipe.same_result(folder, record)):
        return result
    shapes = checked_shapes(plan, source)
    devices = devices_for(plan.config, source, ("train", plan.config.evaluate_on))

    # 3. Find the work that other runs have done already.
    donors = recipe.stages_to_reuse(reused, plan, record) if reused else {}
    if study:
        recipe.copy_same_training(folder, study, plan, record)
        donors = recipe.stages_to_share(study, plan, record) | donors

    with folder.locked():
        # 4. Begin the folder, or resume it if it holds this same run.
        recipe.check_resume(folder, plan, record)
        source.announce()
        announce_platform(devices)
        _note_settings(plan, record, earlier)
        folder.begin(record)
        folder.begin_training(record.settings, _seen(plan, source))
        independence = Independence.of(source, plan, _seen(plan, source, plan.config.evaluate_on))

        # 5. Train the encoder, stage by stage. A backbone is trained together with the learner.
        context = RunContext(plan, folder, devices, record)
        components = train_encoder(context, source, shapes, donors)
        trained = None
        if plan.config.train_backbone:
            trained = train_backbone(context, components, source)

        # 6. Read the tasks through the encoder, meta-train, and keep the best state on validation.
        tasks = partial(encoded_tasks, plan, source, components.encoder, encodings, devices=devices)
        new_tasks = tasks(plan.config.evaluate_on)
        trained = trained or meta_train(context, components, tasks)

        # 7. Score and certify the state on new tasks, and write the result.
        evaluation = Evaluation(context, source, components, trained, new_tasks, independence)
        return write_result(folder, evaluate(evaluation))


def _seen(plan: Plan, source: Source, but: str = "") -> np.ndarray:
    """The fingerprints of the examples that shaped the state, or that chose it."""
    parts = plan.parts_learned_from(source.record)
    return np.concatenate([source.fingerprints(part) for part in parts if part != but])


def _note_settings(plan: Plan, record: RunRecord, earlier: RunRecord | None) -> None:
    if plan.ignored:
        logger.warning("%s ignores %s.", plan.config.method, ", ".join(map(flag, plan.ignored)))
    changes = recipe.changes(record, earlier or record, "result", unread=recipe.LOCAL_SETTINGS)
    if words := [changes[name] for name in changes if name in plan.settings_read]:
        logger.info("Since the last command, %s.", "; ".join(words))
