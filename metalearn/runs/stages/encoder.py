"""Makes the frozen encoder, stage by stage, and the tasks that are read through it."""

from collections.abc import Mapping, Sequence
from typing import Any

from jax import Array

from metalearn.data import Dataset, Encoder
from metalearn.evaluation.information import is_noisy
from metalearn.runs.progress import notes_console, progress
from metalearn.runs.sources import parts_of
from metalearn.runs.sources.source import Source, Tasks
from metalearn.runs.stages.anchors import learn_anchors
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.devices import encoded
from metalearn.runs.stages.metric import learn_metric
from metalearn.runs.stages.networks import train_autoencoder, train_trunk
from metalearn.runs.stages.parts import Stages, build_learner, frozen_trunk
from metalearn.runs.stages.plan import ENCODER_STAGES, Plan, tasks_key
from metalearn.runs.store.folder import RunFolder, restore_or_discard
from metalearn.runs.text import printable
from metalearn.training.hosts import has_peers

Encodings = dict[str, tuple[Array, Array | None]]
"""Encoded inputs and their codes, under a name for all that they depend on."""


def suited_source(plan: Plan, source: Source) -> Source:
    """The source as this plan reads it."""
    if plan.backbone:
        source = source.through(plan.backbone)
    # A noisy method's bounds need a starting point that the training tasks had no part in.
    if plan.config.task_column and is_noisy(build_learner(plan)):
        return source.apart_from_training()
    return source


def train_stages(
    run: RunContext, source: Source, blanks: Stages, reuse: Mapping[str, RunFolder]
) -> dict[str, Any]:
    """What each stage of the encoder ends with. It is loaded, reused or else trained."""
    stages: dict[str, Any] = {}
    train = source.examples(source.encoder_part)
    for stage, blank in blanks.items():
        if saved := restore_or_discard(run.folder.finished(stage), blank):
            stages[stage] = saved[1]
            continue
        if (other := reuse.get(stage)) and (saved := other.finished(stage).restore(blank)):
            notes_console().print(printable(f"{stage}: reused from {other.path}"))
            run.rewind(stage, 0)
            run.log([line for line in other.metrics() if line["stage"] == stage])
            stages[stage] = saved[1]
        elif stage == "metric":
            stages[stage] = learn_metric(run, stages["trunk"], source)
        elif stage == "anchors":
            embedder = stages.get("autoencoder") or frozen_trunk(stages)
            points = encoded(embedder, train.inputs, run.devices)
            stages[stage] = learn_anchors(run, points)
        else:
            train_network = train_trunk if stage == "trunk" else train_autoencoder
            stages[stage] = train_network(run, blank.module, train)
        run.folder.finished(stage).save(0, stages[stage])
        if has_peers():  # All go on from the first process's copy, whatever their rounding.
            _, stages[stage] = run.folder.finished(stage).restore(blank) or (0, stages[stage])
    return stages


def encoded_tasks(
    plan: Plan,
    source: Source,
    encoder: Encoder,
    encodings: Encodings,
    part: str,
    devices: Sequence[Any] = (),
) -> Tasks:
    """A part's tasks. Its examples are encoded, unless `encodings` has them already."""
    stages = [stage for stage in plan.stages if stage in ENCODER_STAGES]
    names = ["adapt_trunk", *(name for stage in stages for name in plan.settings_of(stage))]
    made_with = [getattr(plan.config, name) for name in names], plan.own.get("trunk")
    backbone = plan.backbone and plan.backbone.digest
    learned_on = source.encoder_part, *(["val"] if plan.config.metric else [])
    data = source.description["digest"], [parts_of(source.description)[x] for x in learned_on]

    def encode(part: str, dataset: Dataset) -> tuple[Array, Array | None]:
        rows = dataset.class_names, dataset.task_names
        name = repr((names, made_with, backbone, type(encoder.trunk), data, rows))
        if name not in encodings:
            with progress(f"encode {part}", 0, len(dataset.labels)):
                encodings[name] = encoded(encoder, dataset.inputs, devices)
        return encodings[name]

    return source.tasks(part, tasks_key(plan.config, part), plan.shape(part), encoder, encode)
