"""Scores a finished run on other data."""

import logging
import os
from dataclasses import replace
from typing import Any

import numpy as np

from metalearn.data import Dataset, Split, load_split
from metalearn.data.dataset import example_fingerprints
from metalearn.data.forms import read_labelled
from metalearn.data.sources import list_dataset
from metalearn.errors import InputError
from metalearn.runs import own_code
from metalearn.runs.evaluators.evaluator import Subject
from metalearn.runs.evaluators.results import evaluate, identity_of
from metalearn.runs.settings import all_checked, flag, names_in, schema
from metalearn.runs.sources import Source
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.stages.context import RunContext, find_devices
from metalearn.runs.stages.contract import check_ways
from metalearn.runs.stages.encoder import encoded_tasks
from metalearn.runs.stages.loading import open_run, trained_parts
from metalearn.runs.stages.parts import assemble_encoder, blank_examples, build_learner
from metalearn.runs.stages.plan import Plan
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import placed

_MAY_CHANGE = {
    *("seed", "split", "rotate_classes", "ways", "shots", "queries", "test_tasks"),
    *("test_inner_steps", "devices", "chunk_size"),
    *names_in(schema.Adaptation, schema.Guarantees),
}
_ALL_CLASSES = "all"
_DEFAULTS: dict[str, Any] = {"split": _ALL_CLASSES, "rotate_classes": False, "devices": 1}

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
    """Does what `metalearn score` does, and returns the content of the new `result.json`.

    Nothing is trained, and the run's folder is only read.

    Args:
        run: The folder of a finished run.
        data: The other data. Its images are brought to the run's size.
        out: A folder for the scores, which `report` takes. The same call resumes.
        method: If the run had your own: that object again, or its `pkg.module:name`.
        trunk: The same for your own trunk.
        **settings: Those that don't train anything, such as `shots`; by default the run's. Tasks
            come from all the data's classes or, given a `split`, from its test classes.

    Raises:
        InputError: For a mistake in the run, the data or the settings, before any long work.
    """
    if not isinstance(data, str | os.PathLike | Dataset):
        raise InputError(
            "score takes a path or a Dataset. To score a run on another source of your own tasks, "
            "give its own call again with that source as data['test']."
        )
    changes = all_checked({name: value for name, value in settings.items() if value is not None})
    if fixed := sorted(changes.keys() - _MAY_CHANGE):
        raise InputError(f"Scoring trains nothing, so it can't take {flag(fixed[0])}.")
    changes = _DEFAULTS | changes
    devices, origin, folder = find_devices(changes["devices"]), RunFolder(run), RunFolder(out)
    trained, record = open_run(origin, method=method, trunk=trunk)
    if trained.trunk.has_backbone and changes["rotate_classes"]:
        raise InputError("A run with an hf: trunk keeps only features, and can't rotate them.")
    folder.check_available()
    if (earlier := folder.record()) and "trained_on" not in earlier:
        raise InputError(
            f"{folder.path} holds a run, whose result would be lost. Give another --out."
        )

    form = record["data"]["inputs"]
    backbone = trained.backbone
    dataset = list_dataset(data, backbone.image_size) if backbone else read_labelled(data, form)
    config = replace(trained.config, **changes, data=dataset.name, evaluate_on="test")
    plan = replace(trained, config=config)
    source = _test_episodes(plan, dataset)
    stages, state = trained_parts(origin, trained, form)
    support = blank_examples(plan, stages, form, ways=config.ways, count=config.ways * config.shots)
    check_ways(plan, state, support, f"--ways is {config.ways}")
    description = dict(source.description)
    if seen := int(np.isin(example_fingerprints(source.examples("test")), origin.seen()).sum()):
        logger.warning(
            "The run was trained on %d of these examples, so nothing is certified. "
            "Remove them, or give a --split whose test classes are new.",
            seen,
        )
        description["seen_in_training"] = seen
        plan = replace(plan, config=replace(config, certify=False))

    trained_on = {"name": record["data"]["name"], "weights": own_code.digest_of((stages, state))}
    with folder.locked():
        folder.begin(record := {"data": description, **plan.entries, "trained_on": trained_on})
        context = RunContext(plan, folder, devices)
        map_tasks = context.task_map(runs_trunk=config.adapt_trunk)
        tasks = encoded_tasks(plan, source, assemble_encoder(plan, stages, form), {}, "test")
        subject = Subject(
            run=context,
            learner=build_learner(plan, map_tasks),
            state=placed(map_tasks, state),
            tasks=tasks,
            training=None,
            identity=identity_of(plan, record, source.first_task_digest(tasks)),
        )
        return evaluate(subject)


def _test_episodes(plan: Plan, dataset: Dataset) -> Source:
    config, names = plan.config, dataset.class_names
    split = (
        Split((), (), names) if config.split == _ALL_CLASSES else load_split(config.split, names)
    )
    source = Episodes(
        dataset, schema.Data(rotate_classes=config.rotate_classes), split, plan.backbone
    )
    source.check("test", plan.shape("test"))
    return source
