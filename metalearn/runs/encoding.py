"""The stages that make the frozen encoder: trunk, auto-encoder and anchors."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import coding
from metalearn.data import Dataset, FrozenTrunk
from metalearn.data.augmentation import augment
from metalearn.learners.pretraining import (
    GroupLoss,
    PretrainingState,
    classification_loss,
    pretraining_step,
    reconstruction_loss,
)
from metalearn.models.network import init_trunk, measure_features
from metalearn.runs.checks import GROUP_SIZE
from metalearn.runs.context import RunContext
from metalearn.runs.folder import RunFolder, restore_or_discard
from metalearn.runs.model import Stages, trunk_module
from metalearn.runs.progress import notes_console, progress
from metalearn.runs.stages import stream_key
from metalearn.runs.text import printable
from metalearn.tasks import Examples, PyTree, placed
from metalearn.training import batch_order, gathered
from metalearn.training.hosts import has_peers

_IMAGES_FOR_STATISTICS = 8192
_UNIT_SCALE = 5.0
"""Pre-training stretches unit-length features, or its logits would be too slow to grow."""


def train_stages(
    run: RunContext, train: Dataset, blanks: Stages, reuse: Mapping[str, RunFolder]
) -> dict[str, Any]:
    """What each stage of the encoder ends with. It is loaded, reused or else trained."""
    stages: dict[str, Any] = {}
    for stage, blank in blanks.items():
        if saved := restore_or_discard(run.folder.finished(stage), blank):
            stages[stage] = saved[1]
            continue
        if (source := reuse.get(stage)) and (saved := source.finished(stage).restore(blank)):
            notes_console().print(printable(f"{stage}: reused from {source.path}"))
            run.folder.rewind_metrics(stage, 0)
            run.folder.log(line for line in source.metrics() if line["stage"] == stage)
            stages[stage] = saved[1]
        elif stage == "anchors":
            points = jax.jit(FrozenTrunk.__call__)(stages[run.config.embedding], train.inputs)
            stages[stage] = _learn_anchors(run, points)
        else:
            stages[stage] = _train_network(run, stage, blank.module, train)
        run.folder.finished(stage).save(0, stages[stage])
        if has_peers():  # All go on from the first process's copy, whatever their rounding.
            _, stages[stage] = run.folder.finished(stage).restore(blank) or (0, stages[stage])
    return stages


def _train_network(run: RunContext, stage: str, module: nn.Module, train: Dataset) -> FrozenTrunk:
    training_key, sample_key = jax.random.split(stream_key(run.config, stage))
    fit = _pretrain_trunk if stage == "trunk" else _train_autoencoder
    params = fit(run, training_key, module, train)
    rows = jax.random.permutation(sample_key, len(train.labels))[:_IMAGES_FOR_STATISTICS]
    return FrozenTrunk.measured_on(module, params, train.inputs[rows])


def _pretrain_trunk(run: RunContext, key: Array, module: nn.Module, train: Dataset) -> PyTree:
    config = run.config
    init_key, training_key = jax.random.split(key)
    params, _ = jax.jit(partial(init_trunk, trunk=module))(init_key, inputs=train.inputs[:2])
    if config.pretrain_epochs == 0 or config.trunk == "none":
        return params
    steps = config.pretrain_epochs * (len(train.labels) // config.pretrain_batch)
    features, _ = jax.eval_shape(partial(measure_features, module), params, train.inputs[:2])
    # Optax's one-cycle schedule is NaN if it is too short to have a warm-up.
    one_cycle = optax.cosine_onecycle_schedule(max(steps, 10), config.pretrain_lr)
    rate = one_cycle if config.pretrain_schedule == "one-cycle" else config.pretrain_lr
    trained = _fit_on_images(
        run,
        "trunk",
        training_key,
        train,
        params={
            "trunk": params,
            "head": jnp.zeros((len(train.class_names), features.shape[1] + 1)),
        },
        loss=classification_loss(
            trunk_module(config, training=True),
            None,
            feature_scale=_UNIT_SCALE if config.unit_length else 1.0,
        ),
        optimizer=optax.chain(
            optax.add_decayed_weights(config.pretrain_l2),
            optax.adamw(rate, weight_decay=config.pretrain_decay),
        ),
        transform=partial(augment, shift=config.pretrain_shift, flip=config.pretrain_flip),
        batch_size=config.pretrain_batch,
        steps=steps,
    )
    return trained["trunk"]


def _train_autoencoder(run: RunContext, key: Array, module: nn.Module, train: Dataset) -> PyTree:
    config = run.config
    init_key, training_key = jax.random.split(key)
    variables = jax.jit(partial(module.init, method="reconstruct"))(init_key, train.inputs[:2])
    params = _fit_on_images(
        run,
        "autoencoder",
        training_key,
        train,
        params=variables["params"],
        loss=reconstruction_loss(module),
        optimizer=optax.adam(config.autoencoder_lr),
        transform=lambda key, images: images,
        batch_size=config.autoencoder_batch,
        steps=config.autoencoder_epochs * (len(train.labels) // config.autoencoder_batch),
    )
    return {"encoder": params["encoder"]}


def _fit_on_images(
    run: RunContext,
    stage: str,
    key: Array,
    train: Dataset,
    *,
    params: PyTree,
    loss: GroupLoss,
    optimizer: optax.GradientTransformation,
    transform: Callable[[Array, Array], Array],
    batch_size: int,
    steps: int,
) -> PyTree:
    order_key, loop_key = jax.random.split(key)
    order = batch_order(order_key, size=len(train.labels), batch_size=batch_size, steps=steps)
    mask = jnp.ones(len(train.labels), bool)
    images, labels = jnp.asarray(train.inputs), jnp.asarray(train.labels)
    examples = Examples(images, labels, mask, num_classes=len(train.class_names))

    def sample(key: Array, number: Array, data: tuple[Examples, Array]) -> Examples:
        examples, order = data
        batch = examples.take(order[number])
        if batch.inputs.ndim == 4:
            batch = batch.replace(inputs=transform(key, batch.inputs))
        group = min(GROUP_SIZE, batch_size)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, group, *leaf.shape[1:]), batch)

    map_groups = run.task_map(runs_trunk=True)
    step = pretraining_step(loss, optimizer, map_groups)
    state = placed(map_groups, PretrainingState(params, optimizer.init(params)))
    state = run.train(
        stage, loop_key, step, state, sample=sample, data=(examples, order), steps=steps
    )
    return gathered(state.params)


def _learn_anchors(run: RunContext, points: Array) -> Array:
    config = run.config
    kmeans_key, order_key, loop_key = jax.random.split(stream_key(config, "anchors"), 3)
    with progress("k-means", 0, 1):
        anchors = coding.kmeans_anchors(kmeans_key, points, config.anchors)
    if config.coder == "closed-form":
        return anchors

    def step(key: Array, anchors: Array, batch: Array) -> tuple[Array, dict[str, Array]]:
        non_negative = config.coder == "non-negative"
        return coding.alternating_step(
            anchors, batch, locality=config.locality, non_negative=non_negative
        )

    def sample(key: Array, number: Array, data: tuple[Array, Array]) -> Array:
        points, order = data
        return points[order[number]]

    steps = config.anchor_epochs * (len(points) // config.anchor_batch)
    order = batch_order(order_key, size=len(points), batch_size=config.anchor_batch, steps=steps)
    return run.train(
        "anchors", loop_key, step, anchors, sample=sample, data=(points, order), steps=steps
    )
