"""One run, from settings to `result.json`."""

import hashlib
import logging
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from os import PathLike
from typing import Any

import jax
import numpy as np
from jax import Array

from metalearn.data import (
    Dataset,
    Encoder,
    TaskSource,
    class_pool,
    load_dataset,
    load_split,
)
from metalearn.data.augmentation import with_rotated_classes
from metalearn.data.dataset import fingerprints
from metalearn.data.forms import form_of
from metalearn.errors import InputError
from metalearn.runs.certification import certify_environments, certify_tasks
from metalearn.runs.checks import (
    check_data,
    check_peers,
    check_resume,
    check_settings,
    check_sizes,
    reusable_stages,
    warn_of_scale,
)
from metalearn.runs.config import MACHINE_SETTINGS, Config
from metalearn.runs.context import RunContext, find_devices
from metalearn.runs.encoding import train_stages
from metalearn.runs.folder import FORMAT, RunFolder
from metalearn.runs.gap import measure_and_bound
from metalearn.runs.meta_testing import meta_test
from metalearn.runs.meta_training import meta_train
from metalearn.runs.methods import method_of, training_queries
from metalearn.runs.model import Stages, assemble_encoder, blank_stages, build_learner, first_state
from metalearn.runs.plots import draw_plots
from metalearn.runs.progress import notes_console, progress
from metalearn.runs.settings import read_config_file, resolve
from metalearn.runs.stages import encoder_settings, scoring_changes, stream_key
from metalearn.runs.text import printable
from metalearn.training.hosts import on_first_host

_PACKAGES = ("metalearn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")

logger = logging.getLogger(__name__)


def run(
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    reuse: str | PathLike[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Does what `metalearn run` does, and returns the content of `result.json`.

    Args:
        out: The run folder. A run that is already there is resumed.
        config: A TOML file of settings, which may also give `out` and `reuse`.
        reuse: Another run's folder, whose finished trunk, auto-encoder and anchors are copied.
        **settings: The flags of `metalearn run`, with _ for -. They override the file.

    Raises:
        InputError: For a mistake in the data or the settings, before any long work.
    """
    return Sweep().run(out=out, config=config, reuse=reuse, **settings)


class Sweep:
    """Runs in one process that encode each set of images only once. Each gives what `run` would."""

    def __init__(self) -> None:
        self._encoded: dict[str, tuple[Array, Array | None]] = {}

    def run(self, **settings: Any) -> dict[str, Any]:
        """One run, with the arguments of `metalearn.runs.run`."""
        given = {name: value for name, value in settings.items() if value is not None}
        settings = (read_config_file(given.pop("config")) if "config" in given else {}) | given
        folder, source = _take_folder("out", settings), _take_folder("reuse", settings)
        if folder is None:
            raise InputError("The run needs a folder. Give one with --out.")
        config = resolve(settings)
        check_settings(config)
        devices = find_devices(config.devices)
        earlier = (folder.record() or {}).get("settings")
        folder.check_available()
        train, test, data = _load(config)
        config = resolve(settings, earlier, vectors=train.inputs.ndim == 2)
        check_settings(config)
        check_peers(config, data)
        check_data(config, train, test)
        warn_of_scale(config, data["inputs"])
        blanks = blank_stages(config, data["inputs"])
        check_sizes(config, blanks, data["inputs"], len(train.labels) + len(test.labels))
        reuse = {}
        if source is not None:
            reusable, reasons = reusable_stages(source, config, data)
            reuse = dict.fromkeys(reusable, source)
            for reason in reasons:
                notes_console().print(printable(f"Not reused, {reason}."))

        context = RunContext(config, folder, devices)
        with folder.locked():
            check_resume(folder, config, data)
            if changes := scoring_changes(config, earlier):
                logger.info("Since the last command, %s.", "; ".join(changes))
            folder.begin(asdict(config), data, fingerprints(train.inputs))
            stages = train_stages(context, train, blanks, reuse)
            encoder = assemble_encoder(config, stages)
            sources = self._task_sources(context, encoder, train, test, data["digest"])
            result = _learn_and_test(context, stages, *sources, data)
            return _write_result(folder, result)

    def _task_sources(
        self, run: RunContext, encoder: Encoder, train: Dataset, test: Dataset, digest: str
    ) -> tuple[TaskSource, TaskSource]:
        config = run.config
        encoding = digest, train.class_names, encoder_settings(config)

        def source(part: str, dataset: Dataset, **shape: Any) -> TaskSource:
            name = repr((encoding, dataset.class_names))
            if name not in self._encoded:
                with progress(f"encode {part}", 0, len(dataset.labels)):
                    encoded = jax.jit(Encoder.__call__)(encoder, dataset.inputs)
                    self._encoded[name] = jax.block_until_ready(encoded)
            key = stream_key(config, f"{part} tasks")
            return TaskSource(key, class_pool(dataset), *self._encoded[name], **shape)

        tests = source("test", test, ways=config.ways, shots=config.shots, queries=config.queries)
        if not method_of(config).meta_trains:
            return tests, tests  # Such a learner reads only the shapes of the first.
        shape = {"ways": config.train_ways, "shots": config.train_shots}
        return source("train", train, **shape, queries=training_queries(config)), tests


@on_first_host
def _write_result(folder: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
    for name, image in draw_plots(result, folder.metrics()).items():
        folder.write(name, image)
    return folder.write_result(result)


def _take_folder(name: str, settings: dict[str, Any]) -> RunFolder | None:
    """Takes a folder out of the settings, which are saved: a run must be free to move."""
    if (path := settings.pop(name, None)) is None:
        return None
    if not (path and isinstance(path, str | PathLike)):
        raise InputError(f"--{name} must be the path of a folder, not {path!r}.")
    return RunFolder(path)


def _load(config: Config) -> tuple[Dataset, Dataset, dict[str, Any]]:
    shape = (config.image_size,) * 2 if config.image_size else None
    dataset = load_dataset(config.data, image_shape=shape)
    split = load_split(config.split, dataset.class_names)
    description = {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "digest": dataset.digest,
        "inputs": form_of(dataset.inputs),
        "classes": {part: list(names) for part, names in split._asdict().items()},
    }
    train, scored = (dataset.select(getattr(split, part)) for part in ("train", config.evaluate_on))
    if config.rotate_classes:
        train, scored = with_rotated_classes(train), with_rotated_classes(scored)
    return train, scored, description


def _first_task_digest(source: TaskSource) -> str:
    """Tells runs apart whose settings agree, but whose random numbers don't."""
    rows = jax.jit(lambda source: source.episodes(np.zeros(1, np.int32)).support)(source)
    return hashlib.sha256(np.asarray(rows, "<i4").data).hexdigest()[:16]


def _learn_and_test(
    run: RunContext,
    stages: Stages,
    train_source: TaskSource,
    test_source: TaskSource,
    data: dict[str, Any],
) -> dict[str, Any]:
    config = run.config
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    learner, trainer = (build_learner(config, map_tasks, training=is_so) for is_so in (False, True))
    start = partial(first_state, config, learner, stages, data["inputs"])
    state = meta_train(run, trainer, train_source, start())

    left_out = {"data", "split", *MACHINE_SETTINGS}
    identity = {
        "format": FORMAT,
        "method": config.method,
        "versions": {package: version(package) for package in _PACKAGES},
        "data": data,
        "first_task": _first_task_digest(test_source),
        "settings": {name: value for name, value in asdict(config).items() if name not in left_out},
    }
    result = identity | meta_test(run, learner, state, test_source, identity)
    if method_of(config).noisy:
        result |= measure_and_bound(run, learner, (start(), state), train_source, identity)
    if config.certify:
        result |= certify_tasks(run, learner, state, test_source, identity)
        result |= certify_environments(run, learner, state, train_source, result)
    return result
