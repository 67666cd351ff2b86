"""Measures the meta-generalisation gap of any learner, over many independent meta-trainings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn.data import Environment, TaskSource
from metalearn.data.tasks.episodes import extremes
from metalearn.errors import InputError
from metalearn.evaluation.intervals import Mean
from metalearn.evaluation.predicting import predict_examples
from metalearn.learners import Learner
from metalearn.learners.interface import Info, Loss, mean_loss
from metalearn.tasks import PyTree, Task, TaskMap
from metalearn.training import batch_order
from metalearn.training.loop import step_keys


@dataclass(frozen=True, kw_only=True)
class GapMeasurement:
    """Each run's losses. They are measurements: `gap_bounds` gives bounds to set beside them.

    Attributes:
        train_losses: `[runs]`, the mean loss on the training tasks.
        test_losses: `[runs]`, the mean loss on the queries of fresh tasks.
        history: Each entry of the steps' info, as `[runs, steps]`.
        state: The first run's last state.
        example_tasks: A batch of tasks like those of training: the smallest of a thousand.
        num_tasks: N, the training tasks that each run visited. Give this one to `gap_bounds`.
    """

    train_losses: np.ndarray
    test_losses: np.ndarray
    history: dict[str, np.ndarray]
    state: PyTree
    example_tasks: Task
    num_tasks: int

    @property
    def train(self) -> Mean:
        """The meta-training loss."""
        return Mean.of(self.train_losses)

    @property
    def test(self) -> Mean:
        """The meta-test loss."""
        return Mean.of(self.test_losses)

    @property
    def gap(self) -> Mean:
        """Test less training, paired by run."""
        return Mean.of(self.test_losses - self.train_losses)


@jax.default_matmul_precision("highest")
def task_loss(key: Array, learner: Learner, state: PyTree, task: Task, loss: Loss) -> Array:
    """The loss after adapting to one task: on its query or, if it has none, on its support."""
    scored = task.support if task.query is None else task.query
    adapted = learner.adapt(key, state, task.support)
    return mean_loss(loss, predict_examples(learner, adapted, scored), scored)


def training_tasks(key: Array, environment: Environment, joint: bool, ids: Array) -> Task:
    """An environment's tasks, which have no queries with joint sets."""
    tasks = environment.sample(key, ids)
    return tasks.replace(query=None) if joint else tasks


def meta_train(
    keys: Sequence[Array],
    learner: Learner,
    draw: Callable[[Array], Task],
    num_tasks: int,
    task_batch: int,
    steps: int,
    trunk_params: PyTree = None,
) -> tuple[PyTree, Info, Array]:
    """A whole training as one program, from three keys: its state, infos, and steps' ids."""
    init_key, order_key, loop_key = keys
    order = batch_order(order_key, size=num_tasks, batch_size=task_batch, steps=max(steps, 1))
    # When every step holds every task, they are drawn once and not again at each step.
    first_batch = draw(order[0])

    def step(state: PyTree, number: Array) -> PyTree:
        tasks = draw(order[number]) if task_batch < num_tasks else first_batch
        return learner.step(step_keys(loop_key, number)[1], state, tasks)

    start = learner.init(init_key, first_batch, trunk_params)
    return *jax.lax.scan(step, start, jnp.arange(steps)), order


def measure_gap(
    key: Array,
    learner: Learner,
    environment: Environment,
    *,
    loss: Loss,
    num_tasks: int,
    steps: int,
    runs: int,
    task_batch: int | None = None,
    joint: bool = False,
    scored_tasks: int = 100,
    trunk_params: PyTree = None,
    map_runs: TaskMap = jax.vmap,
) -> GapMeasurement:
    """Measures a learner's *gap*: its loss on fresh tasks, less that on its training tasks.

    It meta-trains `runs` times, each time on N tasks of its own.

    Args:
        environment: Draws the tasks: a `data.TaskSource`, or a synthetic one such as
            `data.LinearTasks`.
        loss: What is scored, whatever loss the learner trains on.
        num_tasks: The number of tasks to train on. N counts only those that the steps reach.
        steps: The number of meta-training steps in each run.
        runs: The number of independent meta-trainings.
        task_batch: Distinct tasks in a step; by default all N.
        joint: Whether training tasks lose their queries and are scored on their support. So they
            are for a learner whose own `joint` is set, such as Reptile.
        scored_tasks: Fresh tasks that each run scores, and the most training tasks that it scores.
        trunk_params: Pre-trained variables, for `learner.init`.
        map_runs: Maps across runs, as a learner's `map_tasks` does across tasks.
    """
    task_batch = num_tasks if task_batch is None else task_batch
    if min(runs, scored_tasks, task_batch) < 1 or steps < 0 or task_batch > num_tasks:
        raise InputError(
            "runs and scored_tasks must be at least 1, and task_batch from 1 to num_tasks."
        )
    joint = joint or getattr(learner, "joint", False)

    def run(environment: Environment, trunk_params: PyTree, key: Array) -> PyTree:
        task_key, *training_keys, pick_key, score_key, fresh_key = jax.random.split(key, 7)
        draw = partial(training_tasks, task_key, environment, joint)
        state, history, order = meta_train(
            training_keys, learner, draw, num_tasks, task_batch, steps, trunk_params
        )

        def mean_over(tasks: Task, where: Array | None = None) -> Array:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(score_key, tasks.id)
            losses = jax.vmap(lambda key, task: task_loss(key, learner, state, task, loss))
            return losses(keys, tasks).mean(where=where)

        is_visited = jnp.zeros(num_tasks, bool).at[order].set(True)
        shuffled = jax.random.permutation(pick_key, num_tasks)
        picked = shuffled[jnp.argsort(~is_visited[shuffled], stable=True)[:scored_tasks]]
        fresh = _fresh_tasks(fresh_key, environment, num_tasks + jnp.arange(scored_tasks), joint)
        train_loss, test_loss = mean_over(draw(picked), is_visited[picked]), mean_over(fresh)
        return train_loss, test_loss, is_visited.sum(), history, state

    @jax.jit
    def run_all(keys: Array, environment: Environment, trunk_params: PyTree) -> PyTree:
        *losses, states = map_runs(Partial(run, environment, trunk_params))(keys)
        sizes = environment.sample(key, jnp.arange(max(task_batch, 1000))).support.effective_count()
        smallest = training_tasks(key, environment, joint, jnp.argsort(sizes)[:task_batch])
        return *losses, jax.tree.map(lambda leaf: leaf[0], states), smallest

    train, test, visited, history, state, example_tasks = jax.device_get(
        run_all(jax.random.split(key, runs), environment, trunk_params)
    )
    if not all(np.isfinite(values).all() for values in (train, test, *history.values())):
        raise FloatingPointError("A run's loss isn't finite. Try a lower learning rate.")
    return GapMeasurement(
        train_losses=train.astype(np.float64),
        test_losses=test.astype(np.float64),
        history=history,
        state=state,
        example_tasks=example_tasks,
        num_tasks=int(visited.min()),
    )


def _fresh_tasks(key: Array, environment: Environment, ids: Array, joint: bool) -> Task:
    if joint and isinstance(environment, TaskSource):
        query_key, task_key = jax.random.split(key)
        count = environment.queries or extremes(environment.shots)[1]
        draw = partial(environment.replace(key=task_key).task_with_new_draws, queries=count)
        return jax.vmap(draw)(jax.random.split(query_key, len(ids)), ids)
    tasks = environment.sample(key, ids)
    if tasks.query is None or tasks.query.mask.size == 0:
        raise InputError("The test loss needs an environment whose tasks have queries.")
    return tasks
