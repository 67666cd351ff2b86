"""The meta-training stage."""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.data import TaskSource
from metalearn.learners import Learner
from metalearn.runs.builders import tasks_per_step
from metalearn.runs.config import Config
from metalearn.runs.context import RunContext
from metalearn.runs.methods import METHODS
from metalearn.runs.stages import stream_key
from metalearn.tasks import PyTree, Task
from metalearn.training import batch_order


def first_state(
    config: Config, learner: Learner, source: TaskSource, trunk_params: PyTree
) -> PyTree:
    """The learner's state before any step."""
    key, _, _ = _keys(config)
    example_tasks = jax.eval_shape(source.tasks, jnp.arange(1))
    return jax.jit(lambda key, params: learner.init(key, example_tasks, params))(key, trunk_params)


def meta_train(run: RunContext, learner: Learner, source: TaskSource, state: PyTree) -> PyTree:
    """The state after `--steps` steps on the source's tasks. The first `state` is used up."""
    config = run.config
    _, order_key, loop_key = _keys(config)
    if not METHODS[config.method].meta_trains:
        return state

    def sample(key: Array, number: Array, data: tuple[TaskSource, Array]) -> Task:
        source, ids = data
        return source.tasks(ids[number])

    data = source, task_order(order_key, config)
    return run.train(
        "meta", loop_key, learner.step, state, sample=sample, data=data, steps=config.steps
    )


def task_order(key: Array, config: Config) -> Array:
    """[steps, batch] task ids: epochs over the fixed set or, if there is none, ever new ones."""
    batch_size = tasks_per_step(config)
    if config.train_tasks == 0:
        return jnp.arange(config.steps * batch_size).reshape(-1, batch_size)
    return batch_order(key, size=config.train_tasks, batch_size=batch_size, steps=config.steps)


def _keys(config: Config) -> Array:
    return jax.random.split(stream_key(config, "meta"), 3)
