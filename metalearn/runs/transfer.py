"""Scores a finished run on other data."""

import logging
import os
from dataclasses import replace
from typing import Any

import numpy as np

from metalearn.data import Dataset, Split
from metalearn.data.dataset import example_fingerprints
from metalearn.data.forms import Form
from metalearn.data.splits import split_of
from metalearn.errors import InputError
from metalearn.runs import own_code
from metalearn.runs.evaluators.evaluator import Subject
from metalearn.runs.evaluators.platform import announce_platform
from metalearn.runs.evaluators.results import evaluate, identity_of
from metalearn.runs.settings import Config, all_checked, flag, names_in, schema
from metalearn.runs.settings.reading import reading_of
from metalearn.runs.sources import Source
from metalearn.runs.sources.collection import Collection
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.natural import Natural
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.contract import check_ways
from metalearn.runs.stages.devices import devices_for, find_devices
from metalearn.runs.stages.encoder import encoded_tasks
from metalearn.runs.stages.loading import open_run, trained_parts
from metalearn.runs.stages.new_data import KNOWN_SHARE, known_names, parts_learned_from, read_for
from metalearn.runs.stages.parts import assemble_encoder, blank_examples, build_learner
from metalearn.runs.stages.plan import Plan
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import placed

_MAY_CHANGE = {
    *("seed", "split", "rotate_classes", "ways", "shots", "queries", "test_tasks"),
    *("test_inner_steps", "devices", "chunk_size"),
    *names_in(schema.Reading, schema.Adaptation, schema.Guarantees),
}
_ALL_CLASSES = "all"
_DEFAULTS: dict[str, Any] = {"split": _ALL_CLASSES, "rotate_classes": False, "devices": 0}

logger = logging.getLogger(__name__)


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
    origin, folder = RunFolder(run), RunFolder(out)
    trained, record = open_run(origin, method=method, trunk=trunk)
    if trained.trunk.has_backbone and changes["rotate_classes"]:
        raise InputError(
            "A run with an hf: trunk keeps only features, and can't rotate them. Leave out "
            "rotate_classes."
        )
    folder.check_available()
    if (earlier := folder.record()) and "trained_on" not in earlier:
        raise InputError(
            f"{folder.path} holds a run, whose result would be lost. Give another --out."
        )

    form = record["data"]["inputs"]
    dataset = read_for(trained, record["data"], data, changes)
    if trained.config.task_column:
        _check_natural(dataset, changes, trained.config)
    else:
        changes.pop("task_column", None)
        dataset = replace(dataset, tasks=None, task_names=())
    config = replace(trained.config, **changes, data=dataset.name, evaluate_on="test")
    source = _test_tasks(plan := replace(trained, config=config), dataset, changes, form)
    if (sizes := source.task_sizes("test")) is not None:
        count = min(changes.get("test_tasks", len(sizes)), len(sizes))
        plan = replace(plan, config=(config := replace(config, test_tasks=count)))
    devices = devices_for(config, source, ["test"])
    stages, state = trained_parts(origin, trained, form)
    ways = plan.shape("test").ways
    support = blank_examples(plan, stages, form, ways=ways, count=ways * config.shots)
    check_ways(plan, state, support, f"--ways is {config.ways}")
    description = dict(source.description)
    source.announce()
    announce_platform(devices)
    if seen := _seen_count(source, origin.seen(), form):
        logger.warning(
            "The run was trained on %d of these examples, so nothing is certified. "
            "Remove them, or give a --split whose test classes are new.",
            seen,
        )
        description["seen_in_training"] = seen
        plan = replace(plan, config=replace(config, certify=False, forecast=False))
    learned_from = parts_learned_from(trained, record["data"])
    if known := known_names(source.examples("test"), record["data"], learned_from):
        description["known_to_the_run"] = known

    trained_on = {"name": record["data"]["name"], "weights": own_code.digest_of((stages, state))}
    with folder.locked():
        folder.begin(record := {"data": description, **plan.entries, "trained_on": trained_on})
        context = RunContext(plan, folder, devices, plan.loss(form))
        map_tasks = context.task_map(runs_trunk=config.adapt_trunk)
        tasks = encoded_tasks(plan, source, assemble_encoder(plan, stages, form), {}, "test")
        subject = Subject(
            run=context,
            learner=build_learner(plan, map_tasks),
            state=placed(map_tasks, state),
            tasks=tasks,
            source=source,
            stages=stages,
            training=None,
            identity=identity_of(plan, record, source.first_task_digest(tasks)),
        )
        return evaluate(subject)


def _check_natural(dataset: Dataset, changes: dict[str, Any], config: Config) -> None:
    if dataset.tasks is None:
        raise InputError(
            f"The run is on natural tasks. Name those of {dataset.name} with --task-column."
        )
    if changes["rotate_classes"] or changes.get("ways", config.ways) != config.ways:
        raise InputError("Natural tasks keep their classes. Leave out --ways and --rotate-classes.")


def _test_tasks(plan: Plan, dataset: Dataset, changes: dict[str, Any], form: Form) -> Source:
    config, split = plan.config, Split((), (), dataset.task_names or dataset.class_names)
    if config.split != _ALL_CLASSES:
        split = split_of(dataset, config.split, reading_of(changes))
    options = schema.Data(rotate_classes=config.rotate_classes)
    collection = Collection(dataset, options, reading_of({}), split, plan.backbone)
    source = Natural(collection, form=form) if config.task_column else Episodes(collection)
    source.check("test", plan.shape("test"))
    return source


def _seen_count(source: Source, seen: np.ndarray, form: Form) -> int:
    """A table's rows repeat by chance, so there only a task that is mostly known counts."""
    examples = source.examples("test")
    is_seen = np.isin(example_fingerprints(examples), seen)
    if "centre" in form and examples.tasks is not None:
        shares = np.bincount(examples.tasks, is_seen) / np.bincount(examples.tasks)
        is_seen &= shares[examples.tasks] > KNOWN_SHARE
    return int(is_seen.sum())
