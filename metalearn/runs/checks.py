"""Refuses a run that can't work, before any long work starts."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import jax

from metalearn.data import Dataset, class_pool
from metalearn.data.forms import Form
from metalearn.data.memory import check_memory
from metalearn.errors import InputError
from metalearn.models.autoencoders import LAYERS
from metalearn.runs.builders import tasks_per_step
from metalearn.runs.config import Config
from metalearn.runs.folder import RunFolder
from metalearn.runs.methods import method_of, training_queries
from metalearn.runs.model import Stages, blank_state, blank_support
from metalearn.runs.settings import flag
from metalearn.runs.stages import ENCODER_STAGES, differences, training_stages
from metalearn.tasks import PyTree
from metalearn.training.hosts import largest_on_any_host, on_first_host

GROUP_SIZE = 32
"""Pre-training normalises this many images together. It is much faster on a CPU than more."""

logger = logging.getLogger(__name__)


def check_settings(config: Config) -> None:
    """Settings that contradict one another."""
    method = method_of(config)
    if config.train_tasks < method.least_tasks:
        does = (
            "bounds the gap to its training tasks"
            if method.noisy
            else "stores a posterior for each training task"
        )
        raise InputError(
            f"{config.method} {does}, so it needs a fixed set of at least {method.least_tasks} and "
            f"can't take --train-tasks {config.train_tasks}. Give a number such as 100."
        )
    ways_to_noise = [
        flag(name) for name in ("noise", "target_bound", "sgld") if getattr(config, name)
    ]
    if ways_to_noise and not method.noisy:
        raise InputError(f"{ways_to_noise[0]} needs a noisy method, such as --method noisy-maml.")
    if len(ways_to_noise) > 1:
        raise InputError(f"{' and '.join(ways_to_noise)} each set the noise. Give only one.")
    if config.target_bound and not config.clip_norm:
        raise InputError(
            "Without clipping, no noise meets --target-bound. Set --clip-norm, or --noise."
        )
    if config.objective not in method.objectives:
        raise InputError(
            f"{config.method} has no objective {config.objective!r}. "
            f"Choose from: {', '.join(method.objectives)}."
        )
    if config.objective == "theorem" and method.reads_codes and config.coder != "non-negative":
        raise InputError("Theorem 2 needs codes of known diameter. Add --coder non-negative.")
    if method.fixes_ways and config.train_ways != config.ways:
        raise InputError(
            f"{config.method} learns one head for all tasks, so --train-ways ({config.train_ways}) "
            f"must equal --ways ({config.ways})."
        )
    if config.scratch_prior != "zero" and (config.method != "scratch" or config.adapt_trunk):
        raise InputError("--scratch-prior nearest-mean needs --method scratch and a frozen trunk.")
    if config.class_means and (config.method != "lml" or config.objective == "theorem"):
        raise InputError("--class-means needs --method lml, and Theorem 2 doesn't cover it.")
    if config.adapt_trunk and (config.class_means or config.objective == "queries"):
        raise InputError("--class-means and --objective queries need a frozen trunk.")
    if config.objective == "queries" and config.train_queries == 0:
        raise InputError("--objective queries needs --train-queries of at least 1.")
    if config.trunk == "none" and config.adapt_trunk:
        raise InputError("There is no trunk to adapt. Add --trunk mlp, or leave out --adapt-trunk.")
    if config.transductive and not config.adapt_trunk:
        raise InputError(
            "A frozen trunk's statistics are fixed: --transductive needs --adapt-trunk."
        )
    for name in ("pretrain_batch", "autoencoder_batch"):
        if (size := getattr(config, name)) > GROUP_SIZE and size % GROUP_SIZE:
            raise InputError(
                f"{flag(name)} must be below {GROUP_SIZE} or a multiple of it, not {size}."
            )


def check_data(config: Config, train: Dataset, test: Dataset) -> None:
    """Data that is too small, or of the wrong shape, for the settings."""
    stages = training_stages(config)
    _check_episodes(config.evaluate_on, test, config.ways, config.shots, config.queries)
    if "meta" in stages:
        _check_episodes(
            "train", train, config.train_ways, config.train_shots, training_queries(config)
        )

    _check_shape(config, train.inputs.shape[1:])
    sizes = {
        "pretrain_batch": config.pretrain_epochs > 0 and config.trunk != "none",
        "autoencoder_batch": "autoencoder" in stages,
        "anchors": "anchors" in stages,
        "anchor_batch": "anchors" in stages and config.coder != "closed-form",
    }
    if len(train.labels) == 0:
        raise InputError("The split has no training classes. Give it some.")
    for name, is_used in sizes.items():
        if is_used and getattr(config, name) > len(train.labels):
            raise InputError(
                f"{flag(name)} is {getattr(config, name)}, but the training classes have only "
                f"{len(train.labels)} examples. Lower it."
            )


def warn_of_scale(config: Config, form: Form) -> None:
    """Only features that reach no network are scaled before anything is learned from them."""
    largest = max(map(abs, form["range"]))
    if not (config.trunk == "none" and config.unit_length) and not 1e-3 < largest < 1e4:
        logger.warning(
            "The largest input is %g, and these settings learn well only near 1. Rescale the data.",
            largest,
        )


def check_sizes(config: Config, stages: Stages, form: Form, examples: int) -> None:
    """Settings whose arrays can't fit in memory. `stages` may hold only shapes."""

    def size(tree: PyTree) -> int:
        return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    state, batch = blank_state(config, stages, form), tasks_per_step(config)
    example = size(blank_support(config, stages, form, ways=1, count=1))
    order = 8 * max(config.steps * batch, config.train_tasks, config.pretrain_epochs * examples)
    # A gradient-based learner holds one update for each task of a batch.
    copies = batch * size(state.weights) if hasattr(state, "weights") else 0
    for needed, what, names in (
        (size(stages), "The encoder", "--filters or --anchors"),
        (size(state) + copies, "The learner's state", "--train-tasks, --task-batch or --filters"),
        (examples * example, "The encoded examples", "--image-size, --filters or --anchors"),
        (order, "The order of the batches", "--steps, --train-tasks or --pretrain-epochs"),
        (
            1000 * max(config.test_tasks, config.gap_tasks),
            "The scores",
            "--test-tasks or --gap-tasks",
        ),
    ):
        check_memory(needed, what, f"Lower {names}.")


def check_peers(config: Config, data: Mapping[str, Any]) -> None:
    """Processes of one run that were given other settings or data than the first."""
    own = asdict(config) | {"data": data["digest"], "split": data["classes"]}
    first, names = on_first_host(lambda: own)(), list(own)
    differing = [number for number, name in enumerate(names, 1) if own[name] != first[name]]
    if number := largest_on_any_host(max(differing, default=0)):
        raise InputError(f"The processes differ in {flag(names[number - 1])}. Give all the same.")


def check_resume(folder: RunFolder, config: Config, data: Mapping[str, Any]) -> None:
    """A folder whose run was trained on other data, with other settings, or for longer."""
    if (record := folder.record()) is None:
        return
    changes = _data_differences(data, record["data"])
    for stage in training_stages(config):
        changes += differences(stage, config, record["settings"])
    if config.method != record["settings"]["method"]:
        changes = [f"--method was {record['settings']['method']} and is now {config.method}"]
    done = max(folder.checkpoints("meta").steps(), default=0)
    if done > config.steps:
        changes.append(f"--steps is {config.steps}, but {done} are done")
    if changes:
        raise InputError(
            f"{folder.path} holds a run that differs from this one: "
            f"{'; '.join(dict.fromkeys(changes))}. To resume it, change that back. "
            f"For a new run, give another --out, and --reuse {folder.path} to share its stages."
        )


def reusable_stages(
    source: RunFolder, config: Config, data: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """The stages that `source` has finished as this run would, and why it lacks the others."""
    if (record := source.record()) is None:
        raise InputError(f"--reuse needs a run folder, and {source.path} isn't one.")
    reusable, reasons = [], []
    for stage in (stage for stage in training_stages(config) if stage in ENCODER_STAGES):
        changes = _data_differences(data, record["data"]) or differences(
            stage, config, record["settings"]
        )
        if not source.finished(stage).steps():
            reasons.append(f"{stage}: it has not finished that stage")
        elif changes:
            reasons.append(f"{stage}: {', '.join(changes)}")
        else:
            reusable.append(stage)
    if not reusable:
        raise InputError(
            f"No stage of {source.path} can be reused ({'; '.join(reasons)}). "
            "Match its settings, or leave out --reuse."
        )
    return reusable, reasons


def _data_differences(data: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    if data["inputs"]["shape"] != other["inputs"]["shape"]:
        return [f"inputs had shape {other['inputs']['shape']} and now {data['inputs']['shape']}"]
    if data["digest"] != other["digest"]:
        return [
            f"the data was {other['name']} (digest {other['digest'][:12]}) "
            f"and is now {data['name']} (digest {data['digest'][:12]})"
        ]
    if moved := set(data["classes"]["train"]) ^ set(other["classes"]["train"]):
        return [f"the split has other training classes, such as {min(moved)!r}"]
    return []


def _check_shape(config: Config, shape: tuple[int, ...]) -> None:
    needs_autoencoder = "autoencoder" in training_stages(config)
    if len(shape) == 1:
        if config.trunk == "conv4" or needs_autoencoder:
            needs = "--embedding autoencoder" if needs_autoencoder else "--trunk conv4"
            raise InputError(f"The data holds feature vectors, and {needs} needs images.")
        return
    height, width, channels = shape
    if config.trunk == "conv4" and min(height, width) < 16:
        remedy = "Use --image-size 16 or --trunk mlp."
        if height <= 4 < channels:
            remedy = "Put the channels last, with x.transpose(0, 2, 3, 1)."
        raise InputError(f"Conv4 needs images of at least 16×16, not {height}×{width}. {remedy}")
    if needs_autoencoder and not (height == width and height in LAYERS):
        raise InputError(
            f"The auto-encoders read 32×32 or 96×96 images, not {height}×{width}. "
            "Set --image-size, or use --embedding trunk."
        )


def _check_episodes(part: str, dataset: Dataset, ways: int, shots: int, queries: int) -> None:
    try:
        class_pool(dataset).check(ways=ways, shots=shots, queries=queries)
    except InputError as error:
        raise InputError(f"In the split's {part} classes: {error}") from None
