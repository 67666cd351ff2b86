"""Makes the frozen encoder, stage by stage, and the tasks that are read through it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from metalearn.data import Dataset, Encoder
from metalearn.evaluation.information import is_noisy
from metalearn.runs.sources import Data, open_source
from metalearn.runs.sources.source import Source, Tasks
from metalearn.runs.stages.components import Components, build_learner, frozen_trunk
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.devices import encoded
from metalearn.runs.stages.feature_maps import learn_anchors, learn_metric
from metalearn.runs.stages.networks import train_autoencoder, train_trunk
from metalearn.runs.stages.plan import ENCODER_STAGES, Plan, tasks_key
from metalearn.runs.store.folder import RunFolder, restore_or_discard
from metalearn.tasks import Examples
from metalearn.text import printable
from metalearn.training.hosts import has_peers
from metalearn.training.progress import notes_console, progress

Encodings = dict[str, tuple[Array, Array | None]]
"""Encoded inputs and their codes, under a name for all that they depend on."""


def source_for(plan: Plan, data: Data) -> Source:
    """The source that reads the data as this plan needs it."""
    matters = not plan.problem_type.is_balanced
    return open_source(data, plan.backbone, is_noisy=matters and is_noisy(build_learner(plan)))


def train_stages(
    run: RunContext, source: Source, shapes: Components, reuse: Mapping[str, RunFolder]
) -> Components:
    """The components, with each stage of the encoder loaded, reused or else trained."""
    stages: dict[str, Any] = {}
    train = source.examples(source.encoder_part)
    for stage, template in shapes.stages.items():
        if saved := restore_or_discard(run.folder.finished(stage), template):
            stages[stage] = saved[1]
            continue
        if (other := reuse.get(stage)) and (saved := other.finished(stage).restore(template)):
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
            stages[stage] = train_network(run, template.module, train)
        run.folder.finished(stage).save(0, stages[stage])
        if has_peers():  # All go on from the first process's copy, whatever their rounding.
            _, stages[stage] = run.folder.finished(stage).restore(template) or (0, stages[stage])
    return shapes.replace(stages=stages)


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
    data = source.record.digest, [source.record.members[x] for x in learned_on]

    def encode(part: str, dataset: Dataset) -> Examples:
        rows = dataset.class_names, dataset.task_names
        name = repr((names, made_with, backbone, type(encoder.trunk), data, rows))
        if name not in encodings:
            with progress(f"encode {part}", 0, len(dataset.labels)):
                encodings[name] = encoded(encoder, dataset.inputs, devices)
        (inputs, codes), ways = encodings[name], len(dataset.class_names)
        targets = jnp.asarray(source.record.problem(vars(plan.config)).targets(dataset))
        return Examples(inputs, targets, jnp.ones(len(inputs), bool), codes, num_classes=ways)

    return source.tasks(part, tasks_key(plan.config, part), plan.shape(part), encoder, encode)
