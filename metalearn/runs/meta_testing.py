"""The stage that learns and scores new tasks."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from metalearn.data import TaskSource
from metalearn.evaluation import mean_interval, score_task
from metalearn.learners import Learner
from metalearn.runs.context import RunContext
from metalearn.runs.folder import restore_or_discard
from metalearn.runs.progress import progress
from metalearn.runs.stages import stream_key
from metalearn.tasks import PyTree, Task, placed, without_rows
from metalearn.training.hosts import to_host
from metalearn.training.signals import HeldSignals

Scores = dict[str, np.ndarray]


def meta_test(
    run: RunContext,
    learner: Learner,
    state: PyTree,
    source: TaskSource,
    identity: Mapping[str, Any],
) -> dict[str, Any]:
    """The accuracy entries of `result.json`."""
    key = stream_key(run.config, "adaptation")
    map_tasks = run.task_map(runs_trunk=run.config.adapt_trunk)

    def score(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
        return score_task(jax.random.fold_in(key, task.id), learner, state, task)

    # This is slow to compile. As it holds no data or seed, one cached program serves a sweep.
    @jax.jit
    def score_block(key: Array, state: PyTree, tasks: Task) -> dict[str, Array]:
        return map_tasks(Partial(score, key, state))(tasks)

    key, state, source = placed(map_tasks, (key, without_rows(state), source))
    tasks = partial(jax.jit(TaskSource.tasks), source)
    names = list(score_block.eval_shape(key, state, tasks(np.zeros(block_size(run), np.int32))))
    scores = score_in_blocks(
        run, "test", lambda ids: score_block(key, state, tasks(ids)), names, identity
    )
    return {
        name: {**mean_interval(values)._asdict(), "per_task": values.tolist()}
        for name, values in scores.items()
    }


def block_size(run: RunContext) -> int:
    """The tasks that are scored at once."""
    chunk = run.chunk_size(runs_trunk=run.config.adapt_trunk)
    return min(chunk * len(run.devices), run.config.test_tasks)


def score_in_blocks(
    run: RunContext,
    stage: str,
    score: Callable[[np.ndarray], Mapping[str, Any]],
    names: Sequence[str],
    identity: Mapping[str, Any],
    count: int | None = None,
) -> Scores:
    """Scores of `count` tasks, by default the test tasks. Saved ones serve the same `identity`."""
    config, size = run.config, block_size(run)
    count = count or config.test_tasks
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    checkpoints = run.folder.checkpoints(f"{stage}-{digest[:12]}")
    run.folder.drop_scores(stage, keep=checkpoints.folder.name)

    scores = {name: np.zeros(count) for name in names}
    start, scores = restore_or_discard(checkpoints, scores) or (0, scores)
    blocks_per_save = max(1, config.checkpoint_every // max(1, config.adapt_steps))
    with progress(stage, start, count) as show, HeldSignals() as signals:
        for block, first in enumerate(range(start, count, size), 1):
            done = min(first + size, count)
            # The last block is a whole one too, so that one compiled program serves them all.
            for name, values in score(np.arange(first, first + size, dtype=np.int32)).items():
                scores[name][first:done] = np.asarray(to_host(values))[: done - first]
                if not np.isfinite(scores[name][first:done]).all():
                    raise FloatingPointError(
                        f"The {name} of tasks {first} to {done - 1} isn't finite. "
                        "Try a lower learning rate."
                    )
            stopping = signals.has_come()
            if stopping or block % blocks_per_save == 0 or done == count:
                checkpoints.save(done, scores)
            if stopping:
                signals.release()
            show(done)
    return scores
