"""The stage that finds the anchors of local coordinate coding."""

import jax
from jax import Array

from metalearn import coding
from metalearn.runs.progress import progress
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.plan import stream_key
from metalearn.training import batch_order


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
