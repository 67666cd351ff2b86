"""The meta-training stage, and the round before it that may centre the hyperprior."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.compiling import QUICKLY, UNOPTIMISED
from metalearn.data import Episodes, TaskSource
from metalearn.data.tasks.episodes import gather_tasks
from metalearn.learners import Learner, PacBayesState
from metalearn.runs.methods.common import tasks_per_step
from metalearn.runs.settings import Config
from metalearn.runs.sources.source import Tasks
from metalearn.runs.stages.components import Components, build_learner
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.plan import Plan, meta_keys, stream_key
from metalearn.runs.stages.scoring import Validation
from metalearn.tasks import PyTree, Task, placed
from metalearn.training import batch_order
from metalearn.training.mapping import split_across_devices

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
    config, map_tasks = run.config, run.map_tasks
    _, order_key, loop_key = meta_keys(config, stage)
    drawn: Tasks | _KeptEpisodes = tasks
    if isinstance(tasks, TaskSource) and 0 < config.train_tasks <= _MOST_KEPT_EPISODES:
        drawn = _KeptEpisodes(tasks, _first_episodes(tasks, config.train_tasks))

    def sample(key: Array, number: Array, data: tuple[Tasks, Array]) -> Task:
        tasks, ids = data
        batch = tasks.tasks(ids[number])
        return batch if hasattr(learner, "map_tasks") else split_across_devices(map_tasks, batch)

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


@partial(jax.jit, static_argnums=1, compiler_options=QUICKLY)
def _first_episodes(source: TaskSource, count: int) -> Episodes:
    """One at a time, as a draw scores every example of its classes."""
    episodes = jax.lax.map(source.episodes, jnp.arange(count)[:, None])
    return jax.tree.map(lambda leaf: leaf[:, 0], episodes)


def visited_tasks(config: Config) -> np.ndarray:
    """The ids of the tasks that `--steps` steps train on. With no step, those of the first."""
    _, order_key, _ = meta_keys(config)
    return np.unique(task_order(order_key, replace(config, steps=max(config.steps, 1))))


@partial(jax.jit, static_argnums=1, compiler_options=UNOPTIMISED)
def task_order(key: Array, config: Config) -> Array:
    """[steps, batch] task ids: epochs over the fixed set or, if there is none, ever new ones."""
    batch_size = tasks_per_step(config)
    if config.train_tasks == 0:
        return jnp.arange(config.steps * batch_size).reshape(-1, batch_size)
    return batch_order(key, size=config.train_tasks, batch_size=batch_size, steps=config.steps)


def centring_plan(plan: Plan) -> Plan:
    """The run's method on the tasks that centre its hyperprior, which no certificate reads."""
    config = plan.config
    return plan.changed_to(
        train_tasks=config.centre_tasks,
        steps=config.centre_steps,
        schedule_steps=config.centre_steps,
        hyper_penalty=config.centre_penalty,
    )


def learn_centre(run: RunContext, tasks: Any, components: Components) -> PacBayesState:
    """The state after `--centre-steps` steps, on another list of episodes from the same pool."""
    plan, map_tasks = centring_plan(run.plan), run.map_tasks
    learner = build_learner(plan, map_tasks, training=True)
    start = placed(
        map_tasks, components.replace(plan=plan).first_state(build_learner(plan, map_tasks))
    )
    other_tasks = tasks.replace(key=stream_key(plan.config, "centre tasks"))
    return meta_train(replace(run, plan=plan), learner, other_tasks, start, None, stage="centre")


def centred_on(centre: PacBayesState, state: PacBayesState) -> PacBayesState:
    """A first state whose shared parameters and hyperprior start at what `centre` has learned."""
    return state._replace(shared=centre.recentred().centre).recentred()
