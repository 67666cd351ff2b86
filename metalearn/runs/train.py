"""Meta-training, the round before it that may centre the hyperprior, and validation."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.tree_util import Partial

from metalearn.compiling import QUICKLY, UNOPTIMISED
from metalearn.data import TaskSource
from metalearn.data.tasks.episodes import Episodes, gather_tasks
from metalearn.errors import InputError
from metalearn.learners import Learner, PacBayesState
from metalearn.runs.components import Components, build_learner
from metalearn.runs.context import RunContext
from metalearn.runs.folder import RunFolder
from metalearn.runs.methods.method import tasks_per_step
from metalearn.runs.plan import Plan, meta_keys, stream_key
from metalearn.runs.settings import Config
from metalearn.runs.sources.source import Tasks
from metalearn.tasks import PyTree, Task, placed, without_rows
from metalearn.training import batch_order
from metalearn.training.hosts import to_host
from metalearn.training.mapping import split_across_devices

_MOST_KEPT_EPISODES = 10_000


class _KeptEpisodes(struct.PyTreeNode):
    """A source's first episodes, drawn once. Drawing one costs more than a step on its head."""

    source: TaskSource
    episodes: Episodes

    def tasks(self, ids: Array) -> Task:
        episodes = jax.tree.map(lambda leaf: leaf[ids], self.episodes)
        return gather_tasks(episodes, self.source.inputs, self.source.codes)


ToScore = Callable[[PyTree], tuple[PyTree, Tasks]]
"""From a state in training to one of the run's learner, and the validation tasks for it."""


class Trained(NamedTuple):
    """A meta-learned state, with any `validation` entry of the result and any training tasks."""

    state: PyTree
    validation: dict[str, Any] | None = None
    tasks: Any = None


def meta_train(run: RunContext, components: Components, tasks: Callable[[str], Tasks]) -> Trained:
    """Trains the learner, if its method learns anything, on the `tasks` of each part."""
    plan, state = run.plan, _first_state(run, components)
    if not plan.method.meta_trains:
        return Trained(state)
    held_out: Any = tasks("val") if plan.validates else None
    old_tasks = tasks("train")
    if plan.centres:
        state = centred_on(_learn_centre(run, old_tasks, components), state)
    trainer = build_learner(plan, run.map_tasks, training=True)
    trained = take_steps(run, "meta", trainer, old_tasks, state, lambda state: (state, held_out))
    return trained._replace(tasks=old_tasks)


def _first_state(run: RunContext, components: Components) -> PyTree:
    return placed(run.map_tasks, components.replace(plan=run.plan).first_state(run.learner))


def take_steps(
    run: RunContext,
    stage: str,
    learner: Learner,
    tasks: Tasks,
    state: PyTree,
    to_score: ToScore | None = None,
) -> Trained:
    """The last state of `--steps` steps, or the best on validation. The first is used up."""
    validation = _Validation(run, to_score, state) if to_score and run.plan.validates else None
    config, map_tasks = run.config, run.map_tasks
    _, order_key, loop_key = meta_keys(config, stage)
    drawn: Tasks | _KeptEpisodes = tasks
    if isinstance(tasks, TaskSource) and 0 < config.train_tasks <= _MOST_KEPT_EPISODES:
        drawn = _KeptEpisodes(tasks, first_episodes(tasks, config.train_tasks))

    def sample(key: Array, number: Array, data: tuple[Tasks, Array]) -> Task:
        tasks, ids = data
        batch = tasks.tasks(ids[number])
        return batch if hasattr(learner, "map_tasks") else split_across_devices(map_tasks, batch)

    batches = {"sample": sample, "data": (drawn, task_order(order_key, config))}
    state = run.train(
        stage, loop_key, learner.step, state, steps=config.steps, validate=validation, **batches
    )
    return validation.choose(state) if validation else Trained(state)


@partial(jax.jit, static_argnums=1, compiler_options=QUICKLY)
def first_episodes(source: TaskSource, count: int) -> Episodes:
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


def _learn_centre(run: RunContext, tasks: Any, components: Components) -> PacBayesState:
    """The state after `--centre-steps` steps, on another list of episodes from the same pool."""
    run = replace(run, plan=centring_plan(run.plan))
    trainer = build_learner(run.plan, run.map_tasks, training=True)
    other_tasks = tasks.replace(key=stream_key(run.config, "centre tasks"))
    return take_steps(run, "centre", trainer, other_tasks, _first_state(run, components)).state


def centred_on(centre: PacBayesState, state: PacBayesState) -> PacBayesState:
    """A first state whose shared parameters and hyperprior start at what `centre` has learned."""
    return state._replace(shared=centre.recentred().centre).recentred()


class Scorer:
    """One compiled program, for any state of the run's learner."""

    def __init__(self, run: RunContext) -> None:
        self._map_tasks, learner = run.map_tasks, run.learner
        self._key = placed(self._map_tasks, stream_key(run.config, "adaptation"))

        def score(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
            return run.problem.scores(jax.random.fold_in(key, task.id), learner, state, task)

        # This is slow to compile. As it holds no data or seed, one cached program serves a sweep.
        @run.jit
        def score_block(key: Array, state: PyTree, tasks: Task) -> dict[str, Array]:
            return self._map_tasks(Partial(score, key, state))(tasks)

        self._score_block = score_block

    def names(self, state: PyTree, tasks: Task) -> list[str]:
        """What a call gives."""
        return list(self._score_block.eval_shape(*self._arguments(state, tasks)))

    def __call__(self, state: PyTree, tasks: Task) -> dict[str, Array]:
        """Each score of each of these tasks."""
        return self._score_block(*self._arguments(state, tasks))

    def _arguments(self, state: PyTree, tasks: Task) -> tuple[Array, PyTree, Task]:
        return self._key, placed(self._map_tasks, without_rows(state)), tasks


def block_drawer(run: RunContext, tasks: Tasks) -> Callable[[np.ndarray], Task]:
    """From ids to those tasks. All who draw blocks of one size share a compiled program."""
    return Partial(run.jit(type(tasks).tasks), placed(run.map_tasks, tasks))


class _Validation:
    """The best state is saved when it is found, so it may be newer than the last checkpoint.

    A resumed run then repeats some steps, and finds none of them better. A regression is ranked by
    minus its mean squared error, which a checkpoint keeps in the place of the accuracy.
    """

    def __init__(self, run: RunContext, to_score: ToScore, state: PyTree) -> None:
        self._run, self._score, self._to_score = run, Scorer(run), to_score
        self._name, self._sign = run.problem.measure, run.problem.sign
        self._best_step, self._best_accuracy, _ = best_saved(run.folder, state) or (0, -math.inf, 0)

    def __call__(self, step: int, state: PyTree) -> None:
        """Scores the state, and saves it if it beats all before it."""
        accuracy = self._measure(step, state)
        if step > self._best_step and accuracy > self._best_accuracy:
            best = {"accuracy": np.array(accuracy), "state": state}
            self._run.folder.checkpoints("best").save(step, best)
            self._best_step, self._best_accuracy = step, accuracy

    def choose(self, last: PyTree) -> Trained:
        """The best state, and the `validation` entry of the result."""
        config, saved = self._run.config, best_saved(self._run.folder, last)
        if saved is None and config.steps >= config.validate_every:
            raise InputError(
                f"{self._run.folder.path} has lost its best checkpoint. "
                "Restore it, or use a new --out."
            )
        candidates = [saved] if saved else []
        # This one isn't saved, so that a run that goes on ends as an unbroken one would.
        if config.steps % config.validate_every or config.steps == 0:
            candidates.append((config.steps, self._measure(config.steps, last), last))
        step, accuracy, state = max(candidates, key=lambda candidate: candidate[1])
        curve = [line for line in self._run.folder.metrics() if line["stage"] == "validation"]
        entry = {
            "best_step": step,
            f"best_{self._name}": self._sign * accuracy,
            "steps": [line["step"] for line in curve],
            self._name: [line[self._name] for line in curve],
        }
        return Trained(state, entry)

    def _measure(self, step: int, state: PyTree) -> float:
        count = self._run.config.validation_tasks
        size = self._run.block_size(count)
        blocks = np.arange(count + -count % size, dtype=np.int32).reshape(-1, size)
        state, tasks = self._to_score(state)
        draw = block_drawer(self._run, tasks)
        scores = [to_host(self._score(state, draw(ids))[self._name]) for ids in blocks]
        mean = float(np.concatenate(scores, dtype=np.float64)[:count].mean())
        if not math.isfinite(mean):
            raise FloatingPointError(
                f"Step {step} gave validation scores that aren't finite. Try a lower learning rate."
            )
        self._run.folder.log([{"stage": "validation", "step": step, self._name: mean}])
        return self._sign * mean


def best_saved(folder: RunFolder, template: PyTree) -> tuple[int, float, PyTree] | None:
    """The step, the accuracy and the state of the best checkpoint, if there is one."""
    saved = folder.checkpoints("best").restore({"accuracy": np.zeros(()), "state": template})
    return saved and (saved[0], float(saved[1]["accuracy"]), saved[1]["state"])
