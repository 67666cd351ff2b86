"""The stages that learn from a frozen trunk's features: the metric, and the anchors."""

import jax
from jax import Array

from metalearn import coding
from metalearn.data import FrozenTrunk, TaskSource, class_pool
from metalearn.evaluation import ChosenMetric, choose_metric
from metalearn.runs.sources import Source
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.devices import encoded
from metalearn.runs.stages.plan import stream_key
from metalearn.training import batch_order
from metalearn.training.progress import progress

_MOST_QUERIES = 15


def learn_metric(run: RunContext, trunk: FrozenTrunk, source: Source) -> ChosenMetric:
    """The metric that suits tasks in the shape of the training tasks."""
    config = run.config
    key, train_key, validation_key = jax.random.split(stream_key(config, "metric"), 3)

    def tasks(key: jax.Array, part: str) -> TaskSource:
        examples = source.examples(part)
        pool, features = class_pool(examples), encoded(trunk, examples.inputs, run.devices)
        queries = min(_MOST_QUERIES, min(pool.sizes) - config.train_shots)
        return TaskSource(
            key, pool, features, ways=config.train_ways, shots=config.train_shots, queries=queries
        )

    with progress("metric", 0, max(config.metric_steps, 1)) as show:
        return choose_metric(
            key,
            tasks(train_key, "train"),
            tasks(validation_key, "val"),
            steps=config.metric_steps,
            learning_rate=config.metric_lr,
            progress=show,
        )


def learn_anchors(run: RunContext, points: Array) -> Array:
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
