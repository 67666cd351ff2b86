"""Makes the frozen encoder, stage by stage, and the tasks that are read through it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn import coding
from metalearn.data import Dataset, Encoder, FrozenTrunk, TaskSource, class_pool
from metalearn.data.host_rows import HostRows
from metalearn.data.memory import spilled, spills
from metalearn.evaluation import choose_metric
from metalearn.evaluation.metric_choice import ChosenMetric
from metalearn.platforms import whole_blocks
from metalearn.runs.components import Components, frozen_trunk, with_names
from metalearn.runs.context import RunContext
from metalearn.runs.folder import RunFolder, restore_or_discard
from metalearn.runs.plan import ENCODER_STAGES, Plan, stream_key, tasks_key
from metalearn.runs.pretrain import train_autoencoder, train_trunk
from metalearn.runs.recipe import recipe
from metalearn.runs.settings import Config
from metalearn.runs.sources.source import Source, Tasks, large_inputs_on_disk
from metalearn.tasks import Examples, PyTree
from metalearn.training import batch_order, chunked, sharded
from metalearn.training.hosts import has_peers, to_host
from metalearn.training.progress import note, progress

Encodings = dict[str, tuple[Any, Any]]
"""Encoded inputs and their codes, under a name for all that they depend on."""
_MOST_QUERIES = 15
_ROWS_WORTH_SHARING, _ROWS_FOR_A_DEVICE = 1000, 256
_NUMBERS_FOR_ANCHORS = 2**25


def train_encoder(
    run: RunContext, source: Source, shapes: Components, donors: Mapping[str, RunFolder]
) -> Components:
    """The components, with each stage of the encoder loaded, reused or else trained."""
    stages: dict[str, Any] = {}
    train = source.examples(source.encoder_part)
    for stage, template in shapes.stages.items():
        if saved := restore_or_discard(run.folder.finished(stage), template):
            stages[stage] = saved[1]
            continue
        if (other := donors.get(stage)) and (saved := other.finished(stage).restore(template)):
            note(f"{stage}: reused from {other.path}")
            run.folder.rewind(stage, 0)
            run.folder.log([line for line in other.metrics() if line["stage"] == stage])
            stages[stage] = saved[1]
        elif stage == "metric":
            stages[stage] = _learn_metric(run, stages["trunk"], source)
        elif stage == "anchors":
            embedder = stages.get("autoencoder") or frozen_trunk(stages)
            rows = _rows_for_anchors(run.config, len(train.labels), template.shape[1])
            points = encoded(embedder, train.inputs[rows], run.devices)
            stages[stage] = _learn_anchors(run, points)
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
    if plan.config.train_backbone:  # No other run has these features.
        encodings = {}
    record = plan.record(source.record)
    made_by = [recipe(record, stage) for stage in plan.stages if stage in ENCODER_STAGES]

    def encode(part: str, dataset: Dataset, among: int) -> Examples:
        rows = dataset.class_names, dataset.task_names
        name = repr((made_by, type(encoder.trunk), rows))
        if isinstance(dataset.inputs, HostRows) and encoder.trunk is encoder.anchors is None:
            encodings[name] = dataset.inputs, None
        if name not in encodings:
            among = 0 if plan.config.class_names else among
            with progress(f"encode {part}", 0, len(dataset.labels)):
                encodings[name] = encoded(encoder, dataset.inputs, devices, among)
        (inputs, codes), ways = encodings[name], len(dataset.class_names)
        codes = with_names(plan, encoder, dataset, codes)
        targets = jnp.asarray(source.record.problem(vars(plan.config)).targets(dataset))
        return Examples(inputs, targets, jnp.ones(len(inputs), bool), codes, num_classes=ways)

    return source.tasks(part, tasks_key(plan.config, part), plan.ranges(part), encoder, encode)


def _learn_metric(run: RunContext, trunk: FrozenTrunk, source: Source) -> ChosenMetric:
    """The metric that suits tasks in the shape of the largest training tasks."""
    config = run.config
    key, train_key, validation_key = jax.random.split(stream_key(config, "metric"), 3)

    def tasks(key: jax.Array, part: str) -> TaskSource:
        examples = source.examples(part)
        pool, features = class_pool(examples), encoded(trunk, examples.inputs, run.devices)
        ways, shots, _ = run.plan.shape("train")
        queries = min(_MOST_QUERIES, min(pool.sizes) - shots)
        return TaskSource(key, pool, features, ways=ways, shots=shots, queries=queries)

    with progress("metric", 0, max(config.metric_steps, 1)) as show:
        return choose_metric(
            key,
            tasks(train_key, "train"),
            tasks(validation_key, "val"),
            steps=config.metric_steps,
            learning_rate=config.metric_lr,
            progress=show,
        )


def _rows_for_anchors(config: Config, count: int, width: int) -> np.ndarray:
    """A mask of all the examples or, if their points would be very many, of a fixed sample."""
    kept = np.zeros(count, bool)
    most = max(_NUMBERS_FOR_ANCHORS // width, config.anchors, config.anchor_batch)
    kept[np.random.RandomState(0).permutation(count)[:most]] = True
    return kept


def _learn_anchors(run: RunContext, points: Array) -> Array:
    """K-means anchors, refined by alternation unless the coder has a closed form."""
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


def encoded(encoder: Any, inputs: Any, devices: Sequence[Any] = (), among: int = 0) -> PyTree:
    """`encoder(inputs)`, for any map of single rows. Many rows are shared among the devices.

    The results stay on disk if memory has no room for those of `among` rows.
    """
    encode, devices = jax.jit(type(encoder).__call__), devices or jax.local_devices()[:1]
    row = encode.eval_shape(encoder, jax.ShapeDtypeStruct((1, *inputs.shape[1:]), inputs.dtype))
    size = among * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(row))
    if is_on_host := isinstance(inputs, HostRows):
        size *= len(devices)  # `devices_for` has allowed for no copies.
    with large_inputs_on_disk():
        allocate = partial(spilled, among=size) if (is_large := spills(size)) else np.empty
        if not (
            is_large or is_on_host or (len(devices) > 1 and len(inputs) >= _ROWS_WORTH_SHARING)
        ):
            return jax.block_until_ready(encode(encoder, inputs))
        results = jax.tree.map(lambda x: allocate((len(inputs), *x.shape[1:]), x.dtype), row)
    # Blocks of one size let one program serve all the parts of the data.
    encoder = to_host(encoder)
    for rows in whole_blocks(len(inputs), _ROWS_FOR_A_DEVICE * len(devices)):
        shares = rows.reshape(len(devices), -1)
        block = to_host(_in_shares(tuple(devices), encoder, inputs[shares]))
        for result, values in zip(*map(jax.tree.leaves, (results, block)), strict=True):
            result[shares] = values
    return jax.tree.map(HostRows if is_large else jnp.asarray, results)


@partial(jax.jit, static_argnums=0)
def _in_shares(devices: Sequence[Any], encoder: Any, shares: Any) -> PyTree:
    return sharded(devices, chunked(1))(Partial(type(encoder).__call__, encoder))(shares)
