"""Scores a finished run on other data."""

import os
from dataclasses import replace
from typing import Any

import msgspec

from metalearn.data import Dataset, Split
from metalearn.data.readers.options import Reading
from metalearn.data.readers.splits import split_of
from metalearn.errors import InputError
from metalearn.evaluation.independence import count_seen
from metalearn.reading import ReadingOptions
from metalearn.runs import own_code
from metalearn.runs.context import RunContext, announce_platform, devices_for, find_devices
from metalearn.runs.contract import check_ways
from metalearn.runs.encode import encoded_tasks
from metalearn.runs.evaluators import evaluate
from metalearn.runs.evaluators.evaluation import Evaluation, Independence
from metalearn.runs.finished import FinishedRun
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import Plan
from metalearn.runs.planning import check_backbone
from metalearn.runs.records import ScoredRun
from metalearn.runs.reports.one_run import write_result
from metalearn.runs.settings import Config, all_checked, flag, names_in, schema
from metalearn.runs.sources import Source
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.natural import Natural
from metalearn.runs.train import Trained
from metalearn.tasks import placed

_MAY_CHANGE = {
    *("seed", "split", "rotate_classes", "ways", "shots", "queries", "test_tasks"),
    *("test_inner_steps", "devices", "chunk_size"),
    *names_in(ReadingOptions, schema.Adaptation, schema.Guarantees),
}
_ALL_CLASSES = "all"
_DEFAULTS: dict[str, Any] = {"split": _ALL_CLASSES, "rotate_classes": False, "devices": 0}


def score(
    run: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str],
    method: Any = None,
    trunk: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a finished run on other data, as `metalearn score` does.

    Nothing is trained, and the run's folder is only read.

    Args:
        run: The folder of a finished run.
        data: The other data. Its images are brought to the run's size.
        out: A folder for the scores, which `report` takes. The same call resumes.
        method: If the run had a method of your own: that object again, or its `pkg.module:name`.
        trunk: If the run had a trunk of your own: that object again, or its `pkg.module:name`. If
            its backbone's folder has moved: `hf:FOLDER`.
        **settings: Any settings of `run` that train nothing, such as `shots`; by default the run's.
            Tasks come from all the data's classes or, given a `split`, from its test classes.

    Returns:
        The content of the new `result.json`.

    Raises:
        InputError: For a mistake in the run, the data or the settings, before any long work.
    """
    if not isinstance(data, str | os.PathLike | Dataset):
        raise InputError(
            "score takes a path or a Dataset. To score a run on another source of your own "
            "tasks, repeat the call that made the run, with that source as data['test']."
        )
    changes = all_checked({name: value for name, value in settings.items() if value is not None})
    if fixed := sorted(changes.keys() - _MAY_CHANGE):
        raise InputError(f"Scoring trains nothing, so it can't take {flag(fixed[0])}.")
    changes = _DEFAULTS | changes
    if "certify" in changes:
        changes.setdefault("forecast", changes["certify"])
    find_devices(changes["devices"])  # This comes before a user's code, which may start JAX.
    origin, folder = FinishedRun.open(RunFolder(run), method=method, trunk=trunk), RunFolder(out)
    check_backbone(origin.plan.changed_to(**changes))
    folder.check_available()
    if (earlier := folder.record()) and not earlier.trained_on:
        raise InputError(
            f"{folder.path} holds a run, whose result would be lost. Give another --out."
        )
    plan, source = _test_tasks(origin, origin.read(data, changes), changes)
    source.check("test", shape := plan.shape("test"))
    devices = devices_for(plan.config, source, ["test"])
    components, state = origin.restore()
    check_ways(
        components, state, shape.ways, shape.ways * shape.shots, f"--ways is {plan.config.ways}"
    )
    examples = source.examples("test")
    source.announce()
    announce_platform(devices)
    independence = Independence.of(source, plan, hashes := origin.folder.seen())
    seen = count_seen(examples, hashes, by_chance=origin.encoder.repeats_by_chance)
    overlap = {"seen_in_training": seen, "known_to_the_run": origin.known_names(examples)}
    record = msgspec.structs.replace(
        plan.record(msgspec.structs.replace(source.record, **overlap)),
        trained_on=ScoredRun(
            origin.record.data.name,
            own_code.digest_of((components.stages, state, origin.backbone_params)),
        ),
    )
    with folder.locked():
        folder.begin(record)
        context = RunContext(plan, folder, devices, record)
        tasks = encoded_tasks(plan, source, components.encoder, {}, "test")
        trained = Trained(placed(context.map_tasks, state))
        evaluation = Evaluation(context, source, components, trained, tasks, independence)
        return write_result(folder, evaluate(evaluation))


def _test_tasks(
    origin: FinishedRun, dataset: Dataset, changes: dict[str, Any]
) -> tuple[Plan, Source]:
    """The plan for scoring on new data, and the source of tasks of the kind that the run had."""
    if are_episodes := origin.plan.problem_type.is_balanced:
        changes.pop("task_column", None)
        dataset = replace(dataset, tasks=None, task_names=())
    else:
        _check_natural(dataset, changes, origin.plan.config)
    plan = origin.plan.changed_to(**changes, data=dataset.name, evaluate_on="test", folds=0, fold=0)
    split = Split((), (), dataset.task_names or dataset.class_names)
    if plan.config.split != _ALL_CLASSES:
        split = split_of(dataset, plan.config.split, Reading.of(changes))
    given = vars(plan.config) | {"data": dataset, "image_size": 0}, dataset, split
    source = Episodes(*given) if are_episodes else Natural(*given, trained_on=origin.record.data)
    source.prepare(plan, origin.backbone)
    found = {x: source.fixed_settings.get(x, "") for x in ("order_column", "group_column")}
    if not are_episodes:
        found["test_tasks"] = min(changes.get("test_tasks", len(split.test)), len(split.test))
    return plan.changed_to(**found), source


def _check_natural(dataset: Dataset, changes: dict[str, Any], config: Config) -> None:
    if dataset.tasks is None:
        raise InputError(
            f"The run is on natural tasks. Name those of {dataset.name} with --task-column."
        )
    if config.order_column and dataset.order is None:
        raise InputError(
            f"The run is in time order. Give that of {dataset.name} with --order-column."
        )
    if changes["rotate_classes"] or changes.get("ways", config.ways) != config.ways:
        raise InputError("Natural tasks keep their classes. Leave out --ways and --rotate-classes.")
