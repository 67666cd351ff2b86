"""Adapts to new tasks and scores their queries, a block of tasks at a time."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn.evaluation import score_task
from metalearn.evaluation.gap import task_loss
from metalearn.evaluation.losses import SquaredError
from metalearn.learners import Learner
from metalearn.runs.sources.source import Tasks
from metalearn.runs.stages.context import RunContext
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import PyTree, Task, placed, without_rows


class Scorer:
    """One compiled program, for any state of one learner."""

    def __init__(self, run: RunContext, learner: Learner, tasks: Tasks) -> None:
        self._map_tasks = run.task_map(runs_trunk=run.config.adapt_trunk)
        self._key = placed(self._map_tasks, stream_key(run.config, "adaptation"))
        self._draw = block_drawer(run, tasks)

        def score(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
            scores = score_task(key := jax.random.fold_in(key, task.id), learner, state, task)
            if isinstance(loss := run.loss, SquaredError):
                scores |= {x: loss.scale**2 * scores[x] for x in scores if x.endswith("mse")}
                if loss.cap:
                    scores["capped_mse"] = task_loss(key, learner, state, task, loss.bounded())
            return scores

        # This is slow to compile. As it holds no data or seed, one cached program serves a sweep.
        @jax.jit
        def score_block(key: Array, state: PyTree, tasks: Task) -> dict[str, Array]:
            return self._map_tasks(Partial(score, key, state))(tasks)

        self._score_block = score_block

    def names(self, state: PyTree, ids: np.ndarray) -> list[str]:
        """What a call gives."""
        return list(self._score_block.eval_shape(*self._arguments(state, ids)))

    def __call__(self, state: PyTree, ids: np.ndarray) -> dict[str, Array]:
        """Each score of each of these tasks."""
        return self._score_block(*self._arguments(state, ids))

    def _arguments(self, state: PyTree, ids: np.ndarray) -> tuple[Array, PyTree, Task]:
        return self._key, placed(self._map_tasks, without_rows(state)), self._draw(ids)


def block_drawer(run: RunContext, tasks: Tasks) -> Callable[[np.ndarray], Task]:
    """From ids to those tasks. All who draw blocks of one size share a compiled program."""
    map_tasks = run.task_map(runs_trunk=run.config.adapt_trunk)
    return Partial(jax.jit(type(tasks).tasks), placed(map_tasks, tasks))


def block_size(run: RunContext, count: int) -> int:
    """How many of `count` tasks are scored at once."""
    return min(run.block_size(runs_trunk=run.config.adapt_trunk) * len(run.devices), count)
