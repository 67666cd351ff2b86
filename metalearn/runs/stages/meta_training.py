"""The meta-training stage."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.data import TaskSource
from metalearn.data.episodes import Episodes, gather_tasks
from metalearn.learners import Learner
from metalearn.runs.methods.common import tasks_per_step
from metalearn.runs.settings import Config
from metalearn.runs.sources.source import Tasks
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.plan import meta_keys
from metalearn.runs.stages.validation import Validation
from metalearn.tasks import PyTree, Task
from metalearn.training import batch_order
from metalearn.training.mapping import dealt

_MOST_KEPT_EPISODES = 10_000


class _KeptEpisodes(struct.PyTreeNode):
    """A source's first episodes, drawn once. Drawing one costs more than a step on its head."""

    source: TaskSource
    episodes: Episodes

    def tasks(self, ids: Array) -> Task:
        episodes = jax.tree.map(lambda leaf: leaf[ids], self.episodes)
        return gather_tasks(episodes, self.source.inputs, self.source.codes)


def meta_train(
    run: RunContext,
    learner: Learner,
    tasks: Tasks,
    state: PyTree,
    validation: Validation | None,
    stage: str = "meta",
) -> PyTree:
    """The state after `--steps` steps on these tasks. The first `state` is used up."""
    config, map_tasks = run.config, run.task_map(runs_trunk=run.config.adapt_trunk)
    _, order_key, loop_key = meta_keys(config, stage)
    drawn: Tasks | _KeptEpisodes = tasks
    if isinstance(tasks, TaskSource) and 0 < config.train_tasks <= _MOST_KEPT_EPISODES:
        drawn = _KeptEpisodes(tasks, _first_episodes(tasks, config.train_tasks))

    def sample(key: Array, number: Array, data: tuple[Tasks, Array]) -> Task:
        tasks, ids = data
        batch = tasks.tasks(ids[number])
        return batch if hasattr(learner, "map_tasks") else dealt(map_tasks, batch)

    return run.train(
        stage,
        loop_key,
        learner.step,
        state,
        sample=sample,
        data=(drawn, task_order(order_key, config)),
        steps=config.steps,
        validate=validation,
    )


@partial(jax.jit, static_argnums=1)
def _first_episodes(source: TaskSource, count: int) -> Episodes:
    """One at a time, as a draw scores every example of its classes."""
    episodes = jax.lax.map(source.episodes, jnp.arange(count)[:, None])
    return jax.tree.map(lambda leaf: leaf[:, 0], episodes)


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
