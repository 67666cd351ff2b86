"""One run, from settings to `result.json`."""

from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from typing import Any

import jax
from rich.console import Console

from metalearn.data import Dataset, Encoder, TaskSource, class_pool, load_dataset, load_split
from metalearn.errors import InputError
from metalearn.runs.checks import check_data, check_resume, check_settings, reusable_stages
from metalearn.runs.config import MACHINE_SETTINGS
from metalearn.runs.context import RunContext, find_devices
from metalearn.runs.encoding import build_encoder
from metalearn.runs.folder import FORMAT, RunFolder
from metalearn.runs.meta_testing import meta_test
from metalearn.runs.meta_training import meta_train
from metalearn.runs.methods import METHODS
from metalearn.runs.plots import draw_plots
from metalearn.runs.settings import read_config_file, resolve
from metalearn.runs.stages import stream_key

_PACKAGES = ("metalearn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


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
    settings = (read_config_file(config) if config else {}) | settings
    out, reuse = _folder("out", out, settings), _folder("reuse", reuse, settings)
    if out is None:
        raise InputError("The run needs a folder. Give one with --out.")
    folder = RunFolder(out)
    resolved = resolve(settings, earlier=(folder.record() or {}).get("settings"))
    check_settings(resolved)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    context = RunContext(resolved, folder, find_devices(resolved.devices), console)
    train, test, data = _load(context)
    check_data(resolved, train, test)

    sources = {}
    if reuse is not None:
        stages, reasons = reusable_stages(RunFolder(reuse), resolved, data)
        sources = dict.fromkeys(stages, RunFolder(reuse))
        for reason in reasons:
            console.print(f"Not reused, {reason}.")

    with folder.locked():
        check_resume(folder, resolved, data)
        folder.begin(asdict(resolved), data)
        result = _train_and_test(context, train, test, data, sources)
        for name, image in draw_plots(result, folder.metrics()).items():
            folder.write(name, image)
        folder.write_json("result.json", result)
    return result


def _folder(name: str, given: Any, settings: dict[str, Any]) -> Any:
    """Takes a folder out of the settings, which are saved: a run must be free to move."""
    from_file = settings.pop(name, None)
    path = from_file if given is None else given
    if path is not None and not (path and isinstance(path, str | PathLike)):
        raise InputError(f"--{name} must be the path of a folder, not {path!r}.")
    return path


def _load(run: RunContext) -> tuple[Dataset, Dataset, dict[str, Any]]:
    dataset = load_dataset(run.config.data)
    split = load_split(run.config.split, dataset.class_names)
    description = {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "digest": dataset.digest,
        "classes": {part: list(names) for part, names in split._asdict().items()},
    }
    scored = getattr(split, run.config.evaluate_on)
    return dataset.select(split.train), dataset.select(scored), description


def _train_and_test(
    run: RunContext,
    train: Dataset,
    test: Dataset,
    data: dict[str, Any],
    reuse: dict[str, RunFolder],
) -> dict[str, Any]:
    config = run.config
    trunk, encoder = build_encoder(run, train, reuse)
    model, trunk_params = (trunk.module, trunk.params) if config.adapt_trunk else (None, None)
    learner = METHODS[config.method].build(
        config, model, run.task_map(runs_trunk=config.adapt_trunk)
    )

    def task_source(stream: str, dataset: Dataset, **shape: Any) -> TaskSource:
        with run.progress("encode " + stream.split()[0], 0, len(dataset.labels)):
            encoded = jax.block_until_ready(jax.jit(Encoder.__call__)(encoder, dataset.inputs))
        return TaskSource(stream_key(config, stream), class_pool(dataset), *encoded, **shape)

    test_source = task_source(
        "test tasks", test, ways=config.ways, shots=config.shots, queries=config.queries
    )
    train_source = test_source
    if METHODS[config.method].meta_trains:
        train_source = task_source(
            "train tasks", train, ways=config.train_ways, shots=config.train_shots
        )
    state = meta_train(run, learner, train_source, trunk_params)

    left_out = {"data", "split", *MACHINE_SETTINGS}
    identity = {
        "format": FORMAT,
        "method": config.method,
        "versions": {package: version(package) for package in _PACKAGES},
        "data": data,
        "settings": {name: value for name, value in asdict(config).items() if name not in left_out},
    }
    return identity | meta_test(run, learner, state, test_source, identity)
