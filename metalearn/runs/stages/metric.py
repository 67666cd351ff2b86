"""The stage that learns a metric on the frozen trunk's features."""

import jax

from metalearn.data import FrozenTrunk, TaskSource, class_pool
from metalearn.evaluation import ChosenMetric, choose_metric
from metalearn.runs.progress import progress
from metalearn.runs.sources import Source
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.devices import encoded
from metalearn.runs.stages.plan import stream_key

_MOST_QUERIES = 15


def learn_metric(run: RunContext, trunk: FrozenTrunk, source: Source) -> ChosenMetric:
    """For tasks in the shape of the training tasks."""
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
