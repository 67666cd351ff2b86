"""The stages that make the frozen encoder: trunk, auto-encoder and anchors."""

from collections.abc import Callable, Mapping
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn import coding
from metalearn.data import Dataset, Encoder, FrozenTrunk
from metalearn.data.augmentation import augment
from metalearn.learners.pretraining import (
    GroupLoss,
    PretrainingState,
    classification_loss,
    pretraining_step,
    reconstruction_loss,
)
from metalearn.models import MLP, AutoEncoder, Conv4, UnitLength
from metalearn.models.network import init_trunk, measure_features
from metalearn.runs.checks import GROUP_SIZE
from metalearn.runs.config import Config
from metalearn.runs.context import RunContext
from metalearn.runs.folder import RunFolder
from metalearn.runs.stages import stream_key, training_stages
from metalearn.tasks import Examples, PyTree
from metalearn.training import batch_order

_IMAGES_FOR_STATISTICS = 8192
_UNIT_SCALE = 5.0
"""Pre-training stretches unit-length features, or its logits would be too slow to grow."""


def build_encoder(
    run: RunContext, train: Dataset, reuse: Mapping[str, RunFolder]
) -> tuple[FrozenTrunk, Encoder]:
    """The pre-trained trunk and the encoder. Each stage is loaded, reused or else trained."""
    config, stages = run.config, training_stages(run.config)
    example = jnp.asarray(train.inputs[:2])

    def obtain(stage: str, template: PyTree, make: Callable[[], PyTree]) -> PyTree:
        if saved := run.folder.finished(stage).restore(template):
            return saved[1]
        if (source := reuse.get(stage)) and (saved := source.finished(stage).restore(template)):
            run.console.print(f"{stage}: reused from {source.path}")
            run.folder.rewind_metrics(stage, 0)
            run.folder.log(line for line in source.metrics() if line["stage"] == stage)
        result = saved[1] if saved else make()
        run.folder.finished(stage).save(0, result)
        return result

    def obtain_network(stage: str, module: nn.Module, fit: Callable[..., PyTree]) -> FrozenTrunk:
        training_key, sample_key = jax.random.split(stream_key(config, stage))

        def make() -> FrozenTrunk:
            params = fit(run, training_key, module, train)
            rows = jax.random.permutation(sample_key, len(train.labels))[:_IMAGES_FOR_STATISTICS]
            return FrozenTrunk.measured_on(module, params, train.inputs[rows])

        def untrained(key: Array) -> FrozenTrunk:
            return FrozenTrunk.measured_on(module, init_trunk(key, module, example), example)

        return obtain(stage, jax.eval_shape(untrained, training_key), make)

    trunk = obtain_network("trunk", _trunk_module(config), _pretrain_trunk)
    encoder = Encoder(trunk=None if config.adapt_trunk else trunk)
    if "anchors" not in stages:
        return trunk, encoder

    embedder = trunk
    if "autoencoder" in stages:
        module = AutoEncoder(side=example.shape[1], channels=example.shape[3])
        embedder = obtain_network("autoencoder", module, _train_autoencoder)
    width = jax.eval_shape(embedder, example).shape[1]
    anchors = obtain(
        "anchors",
        jnp.zeros((config.anchors, width)),
        lambda: _learn_anchors(run, jax.jit(FrozenTrunk.__call__)(embedder, train.inputs)),
    )
    embedder_or_inputs = None if embedder is encoder.trunk else embedder
    return trunk, encoder.replace(
        embedder=embedder_or_inputs, anchors=anchors, coder=_coder(config)
    )


def _trunk_module(config: Config) -> nn.Module:
    widths = (8 * config.filters, 4 * config.filters)
    module = Conv4(config.filters) if config.trunk == "conv4" else MLP(widths)
    return UnitLength(module) if config.unit_length else module


def _coder(config: Config) -> Callable[[Array, Array], Array]:
    if config.coder == "closed-form":
        return partial(coding.closed_form_codes, locality=config.locality)
    non_negative = config.coder == "non-negative"
    return partial(coding.sparse_codes, locality=config.locality, non_negative=non_negative)


def _pretrain_trunk(run: RunContext, key: Array, module: nn.Module, train: Dataset) -> PyTree:
    config = run.config
    init_key, training_key = jax.random.split(key)
    params = jax.jit(partial(init_trunk, trunk=module))(init_key, inputs=train.inputs[:2])
    if config.pretrain_epochs == 0:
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
        loss=classification_loss(module, feature_scale=_UNIT_SCALE if config.unit_length else 1.0),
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
        batch = batch.replace(inputs=transform(key, batch.inputs))
        group = min(GROUP_SIZE, batch_size)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, group, *leaf.shape[1:]), batch)

    step = pretraining_step(loss, optimizer, run.task_map(runs_trunk=True))
    state = PretrainingState(params, optimizer.init(params))
    data = examples, order
    return run.train(stage, loop_key, step, state, sample=sample, data=data, steps=steps).params


def _learn_anchors(run: RunContext, points: Array) -> Array:
    config = run.config
    kmeans_key, order_key, loop_key = jax.random.split(stream_key(config, "anchors"), 3)
    with run.progress("k-means", 0, 1):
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
