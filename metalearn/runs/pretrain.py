"""The stages that train a network and then freeze it: the trunk, and the auto-encoder."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from metalearn.compiling import UNOPTIMISED, split_key
from metalearn.data import Dataset, FrozenTrunk
from metalearn.data.encoder import mean_over_batches
from metalearn.data.host_rows import indexable
from metalearn.data.tasks.augmentation import augment
from metalearn.errors import InputError
from metalearn.learners.pretraining import (
    GroupLoss,
    PretrainingState,
    classification_loss,
    pretraining_step,
    reconstruction_loss,
)
from metalearn.models import init_trunk, measure_features
from metalearn.models.network import mixes_examples, pretraining_features
from metalearn.runs.components import starting_variables, trunk_module
from metalearn.runs.context import RunContext
from metalearn.runs.plan import stream_key
from metalearn.tasks import Examples, PyTree, placed
from metalearn.training import batch_order, gathered

GROUP_SIZE = 32
"""Pre-training normalises this many images together. It is much faster on a CPU than more."""
_IMAGES_FOR_STATISTICS = 8192
_UNIT_SCALE = 5.0
"""Pre-training stretches unit-length features, or its logits would be too slow to grow."""


def train_trunk(run: RunContext, module: nn.Module, train: Dataset) -> FrozenTrunk:
    """Pre-trains the trunk, if it is to be, and measures its statistics."""
    key, sample = _key_and_sample(run, "trunk", train)
    init_key, training_key = split_key(key)
    init = jax.jit(partial(init_trunk, trunk=module), compiler_options=UNOPTIMISED)
    params, statistics = init(
        init_key, inputs=train.inputs[:2], variables=starting_variables(run.plan)
    )
    if "trunk" in run.plan.own and mixes_examples(module, params, statistics, sample):
        raise InputError(
            "The trunk's features for one input depend on the others in its batch, which would "
            "leak queries into one another. Normalise with nn.BatchNorm or MaskedBatchNorm instead."
        )
    if pretrains := run.config.pretrain_epochs > 0 and not run.plan.trunk.is_empty:
        params = _pretrain_trunk(run, training_key, module, train, params, statistics)
    if statistics is not None and (pretrains or _were_never_measured(statistics)):
        measure = partial(pretraining_features, module, params, statistics)
        statistics = mean_over_batches(lambda batch: measure(batch)[1], sample)
    return FrozenTrunk.measured_on(module, params, sample, statistics)


def train_autoencoder(run: RunContext, module: nn.Module, train: Dataset) -> FrozenTrunk:
    """Trains the auto-encoder, and keeps its encoder."""
    config, (key, sample) = run.config, _key_and_sample(run, "autoencoder", train)
    init_key, training_key = split_key(key)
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
    return FrozenTrunk.measured_on(module, {"encoder": params["encoder"]}, sample)


def _key_and_sample(run: RunContext, stage: str, train: Dataset) -> tuple[Array, Array]:
    training_key, sample_key = split_key(stream_key(run.config, stage))
    shuffled = jax.jit(jax.random.permutation, static_argnums=1, compiler_options=UNOPTIMISED)
    rows = np.asarray(shuffled(sample_key, len(train.labels)))[:_IMAGES_FOR_STATISTICS]
    return training_key, jnp.asarray(train.inputs[rows])


def _were_never_measured(statistics: PyTree) -> bool:
    """Batch norm starts with means of zero and variances of one."""
    return all(np.isin(leaf, (0, 1)).all() for leaf in jax.tree.leaves(statistics))


def _pretrain_trunk(
    run: RunContext,
    key: Array,
    module: nn.Module,
    train: Dataset,
    params: PyTree,
    statistics: PyTree,
) -> PyTree:
    config = run.config
    steps = config.pretrain_epochs * (len(train.labels) // config.pretrain_batch)
    features, _ = jax.eval_shape(
        partial(measure_features, module, statistics=statistics), params, train.inputs[:2]
    )
    # Optax's one-cycle schedule is NaN if it is too short to have a warm-up.
    one_cycle = optax.cosine_onecycle_schedule(max(steps, 10), config.pretrain_lr)
    rate = one_cycle if config.pretrain_schedule == "one-cycle" else config.pretrain_lr
    trained = _fit_on_images(
        run,
        "trunk",
        key,
        train,
        params={
            "trunk": params,
            "head": jnp.zeros((len(train.class_names), features.shape[1] + 1)),
        },
        loss=classification_loss(
            trunk_module(run.plan, training=True),
            statistics,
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
    order_key, loop_key = split_key(key)
    shuffles = partial(batch_order, size=len(train.labels), batch_size=batch_size, steps=steps)
    order = jax.jit(shuffles, compiler_options=UNOPTIMISED)(order_key)
    data = indexable(train.inputs), jnp.asarray(train.labels), order

    def sample(key: Array, number: Array, data: tuple[Array, Array, Array]) -> Examples:
        images, labels, rows = *data[:2], data[2][number]
        mask = jnp.ones(batch_size, bool)
        batch = Examples(images[rows], labels[rows], mask, num_classes=len(train.class_names))
        if batch.inputs.ndim == 4:
            batch = batch.replace(inputs=transform(key, batch.inputs))
        group = min(GROUP_SIZE, batch_size)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, group, *leaf.shape[1:]), batch)

    # Side by side, groups make a grouped convolution, which misses cuDNN's kernel gradient.
    map_groups = run.in_chunks(1, items=batch_size // GROUP_SIZE)
    step = pretraining_step(loss, optimizer, map_groups)
    state = placed(map_groups, PretrainingState(params, jax.jit(optimizer.init)(params)))
    state = run.train(stage, loop_key, step, state, sample=sample, data=data, steps=steps)
    return gathered(state.params)
