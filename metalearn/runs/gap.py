"""The stage that measures a noisy learner's gap, and sets its bounds beside it."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn.data import TaskSource
from metalearn.evaluation import gap_bounds, mean_interval, zero_one_loss
from metalearn.evaluation.gap import task_loss
from metalearn.learners import Learner
from metalearn.runs.context import RunContext
from metalearn.runs.meta_testing import score_in_blocks
from metalearn.runs.meta_training import visited_tasks
from metalearn.runs.stages import stream_key
from metalearn.tasks import PyTree, placed
from metalearn.training import gathered

COVERS = (
    "the expected gap in 0-1 error between the training episodes and fresh episodes from the same "
    "pool of training images, over draws of those episodes and of the noise; not this run's own "
    "gap, and not the test classes"
)


def measure_and_bound(
    run: RunContext,
    learner: Learner,
    states: tuple[PyTree, PyTree],
    source: TaskSource,
    identity: Mapping[str, Any],
) -> dict[str, Any]:
    """The `information` entry of `result.json`, from the states before and after training."""
    config, key = run.config, stream_key(run.config, "gap")
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    visited = visited_tasks(config)

    @jax.jit
    def score(states: PyTree, source: TaskSource, numbers: Array, ids: Array) -> dict[str, Array]:
        def errors(
            states: PyTree, source: TaskSource, number: Array, train_id: Array
        ) -> dict[str, Array]:
            train_key, fresh_key, query_key = jax.random.split(jax.random.fold_in(key, number), 3)
            trained_on = source.task(train_id)
            fresh = source.task(fresh_id := config.train_tasks + number)
            if not source.queries:
                fresh = source.task_with_new_draws(query_key, fresh_id, config.queries)
            return {
                "train_error": task_loss(train_key, learner, states[1], trained_on, zero_one_loss),
                "fresh_error": task_loss(fresh_key, learner, states[1], fresh, zero_one_loss),
                "start_error": task_loss(fresh_key, learner, states[0], fresh, zero_one_loss),
            }

        return map_tasks(Partial(errors, states, source))(numbers, ids)

    names = "train_error", "fresh_error", "start_error"
    on_devices = placed(map_tasks, (states, source))
    errors = score_in_blocks(
        run,
        "gap",
        lambda numbers: score(*on_devices, numbers, visited[numbers % len(visited)]),
        names,
        identity,
        count=config.gap_tasks,
    )
    errors["train_error"] = errors["train_error"][: len(visited)]
    errors["gain"] = errors["start_error"] - errors["fresh_error"]
    measured = {name: mean_interval(values) for name, values in errors.items()}
    train, fresh = measured["train_error"], measured["fresh_error"]
    ci95 = None if train.ci95 is None or fresh.ci95 is None else math.hypot(train.ci95, fresh.ci95)

    example_tasks = jax.eval_shape(source.tasks, jnp.arange(1))
    found = gap_bounds(learner, gathered(states[1]), example_tasks, num_tasks=len(visited))
    information = {
        "covers": COVERS,
        "sets": "separate" if source.queries else "joint",
        "num_tasks": len(visited),
        "dim": sum(np.size(leaf) for leaf in jax.tree.leaves(states[1].weights)),
        **{name: interval._asdict() for name, interval in measured.items()},
        "gap": {"mean": fresh.mean - train.mean, "ci95": ci95},
        # JSON has no infinity.
        "bounds": jax.tree.map(
            lambda x: "inf" if x == math.inf else x,
            {name: asdict(bound) for name, bound in found.items()},
        ),
    }
    return {"information": information}
