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


class Training(NamedTuple):
    """How a state came about: its tasks, the state it began as, and any `validation` entry."""

    tasks: Any
    first_state: Callable[[], PyTree]
    validation: dict[str, Any] | None


def meta_train(
    run: RunContext, components: Components, learner: Learner, tasks: Callable[[str], Tasks]
) -> tuple[PyTree, Training | None]:
    """The state that the run ends with and, if anything was trained, how it came about."""
    plan = run.plan

    def start() -> PyTree:
        return placed(run.map_tasks, components.first_state(learner))

    state = start()
    if not plan.method.meta_trains:
        return state, None
    validation = None
    if plan.validates:
        held_out = tasks("val")
        validation = Validation(run, learner, lambda state: (state, held_out), state)
    old_tasks, choice = tasks("train"), None
    if plan.centres:
        state = centred_on(_learn_centre(run, old_tasks, components), state)
    trainer = build_learner(plan, run.map_tasks, training=True)
    state = take_steps(run, "meta", trainer, old_tasks, state, validation)
    if validation:
        state, choice = validation.choose(state)
    return state, Training(old_tasks, start, choice)


def take_steps(
    run: RunContext,
    stage: str,
    learner: Learner,
    tasks: Tasks,
    state: PyTree,
    validate: Callable[[int, PyTree], None] | None = None,
) -> PyTree:
    """The state after `--steps` steps on these tasks. The first `state` is used up."""
    config, map_tasks = run.config, run.map_tasks
    _, order_key, loop_key = meta_keys(config, stage)
    drawn: Tasks | _KeptEpisodes = tasks
    if isinstance(tasks, TaskSource) and 0 < config.train_tasks <= _MOST_KEPT_EPISODES:
        drawn = _KeptEpisodes(tasks, first_episodes(tasks, config.train_tasks))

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
        validate=validate,
    )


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
    plan, map_tasks = centring_plan(run.plan), run.map_tasks
    learner = build_learner(plan, map_tasks, training=True)
    start = placed(
        map_tasks, components.replace(plan=plan).first_state(build_learner(plan, map_tasks))
    )
    other_tasks = tasks.replace(key=stream_key(plan.config, "centre tasks"))
    return take_steps(replace(run, plan=plan), "centre", learner, other_tasks, start)


def centred_on(centre: PacBayesState, state: PacBayesState) -> PacBayesState:
    """A first state whose shared parameters and hyperprior start at what `centre` has learned."""
    return state._replace(shared=centre.recentred().centre).recentred()


class Scorer:
    """One compiled program, for any state of one learner."""

    def __init__(self, run: RunContext, learner: Learner) -> None:
        self._map_tasks = run.map_tasks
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


class Validation:
    """The best state is saved when it is found, so it may be newer than the last checkpoint.

    A resumed run then repeats some steps, and finds none of them better. A regression is ranked by
    minus its mean squared error, which a checkpoint keeps in the place of the accuracy.
    """

    def __init__(
        self,
        run: RunContext,
        learner: Learner,
        to_score: Callable[[PyTree], tuple[PyTree, Tasks]],
        state: PyTree,
    ) -> None:
        """`to_score` turns a state in training into one of the `learner`, and gives its tasks."""
        self._run, self._score, self._to_score = run, Scorer(run, learner), to_score
        self._name, self._sign = run.problem.measure, run.problem.sign
        self._best_step, self._best_accuracy, _ = best_saved(run.folder, state) or (0, -math.inf, 0)

    def __call__(self, step: int, state: PyTree) -> None:
        """Scores the state, and saves it if it beats all before it."""
        accuracy = self._measure(step, state)
        if step > self._best_step and accuracy > self._best_accuracy:
            best = {"accuracy": np.array(accuracy), "state": state}
            self._run.folder.checkpoints("best").save(step, best)
            self._best_step, self._best_accuracy = step, accuracy

    def choose(self, last: PyTree) -> tuple[PyTree, dict[str, Any]]:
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
        return state, {
            "best_step": step,
            f"best_{self._name}": self._sign * accuracy,
            "steps": [line["step"] for line in curve],
            self._name: [line[self._name] for line in curve],
        }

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
