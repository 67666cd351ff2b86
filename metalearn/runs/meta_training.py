"""The meta-training stage."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.data import TaskSource
from metalearn.learners import Learner
from metalearn.runs.builders import tasks_per_step
from metalearn.runs.config import Config
from metalearn.runs.context import RunContext
from metalearn.runs.methods import method_of
from metalearn.runs.stages import meta_keys
from metalearn.tasks import PyTree, Task
from metalearn.training import batch_order


def meta_train(run: RunContext, learner: Learner, source: TaskSource, state: PyTree) -> PyTree:
    """The state after `--steps` steps on the source's tasks. The first `state` is used up."""
    config = run.config
    _, order_key, loop_key = meta_keys(config)
    if not method_of(config).meta_trains:
        return state

    def sample(key: Array, number: Array, data: tuple[TaskSource, Array]) -> Task:
        source, ids = data
        return source.tasks(ids[number])

    data = source, task_order(order_key, config)
    return run.train(
        "meta", loop_key, learner.step, state, sample=sample, data=data, steps=config.steps
    )


def visited_tasks(config: Config) -> np.ndarray:
    """The ids of the tasks that `--steps` steps train on. With no step, those of the first."""
    _, order_key, _ = meta_keys(config)
    return np.unique(task_order(order_key, replace(config, steps=max(config.steps, 1))))


def task_order(key: Array, config: Config) -> Array:
    """[steps, batch] task ids: epochs over the fixed set or, if there is none, ever new ones."""
    batch_size = tasks_per_step(config)
    if config.train_tasks == 0:
        return jnp.arange(config.steps * batch_size).reshape(-1, batch_size)
    return batch_order(key, size=config.train_tasks, batch_size=batch_size, steps=config.steps)
