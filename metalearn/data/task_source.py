"""Numbered tasks, for meta-training and for testing."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from metalearn.data.episodes import (
    ClassPool,
    Episodes,
    gather_examples,
    gather_tasks,
    sample_episodes,
)
from metalearn.tasks import Examples, Task


class TaskSource(struct.PyTreeNode):
    """An endless numbered list of episodes. Task i is the same whenever it is asked for.

    The last three fields are static under `jit`.

    Attributes:
        key: Fixes the list.
        pool: The classes to draw from, as `class_pool` gives.
        inputs: The whole data set's inputs, which the pool's rows refer to.
        codes: Their codes, for LML, or None.
        ways: The number of classes in a task.
        shots: The number of examples of each class that a task learns from.
        queries: The number of further examples of each class that it is scored on.
    """

    key: Array
    pool: ClassPool
    inputs: Array
    codes: Array | None = None
    ways: int = struct.field(pytree_node=False, kw_only=True)
    shots: int = struct.field(pytree_node=False, kw_only=True)
    queries: int = struct.field(pytree_node=False, kw_only=True, default=0)

    def episodes(self, ids: Array) -> Episodes:
        """Some tasks, as row numbers in `inputs`.

        Args:
            ids: `[tasks]`, the numbers of the tasks that are wanted.
        """
        return sample_episodes(
            self.key, self.pool, ids, ways=self.ways, shots=self.shots, queries=self.queries
        )

    def tasks(self, ids: Array) -> Task:
        """Some tasks, as a batch.

        Args:
            ids: `[tasks]`, the numbers of the tasks that are wanted.
        """
        return _tasks(self, jnp.asarray(ids))

    def sample(self, key: Array, ids: Array) -> Task:
        """Some tasks of another list. This makes a source an `Environment`.

        Args:
            key: Fixes that list, in place of the source's own key.
            ids: `[tasks]`, the numbers of the tasks that are wanted.
        """
        return self.replace(key=key).tasks(ids)

    def task_with_new_draws(self, key: Array, task_id: Array, queries: int) -> Task:
        """One task whose queries are drawn with replacement, so that they may repeat its support.

        Their loss estimates the task's population loss, which is the test loss of joint sets.

        Args:
            key: Seeds the queries.
            task_id: The number of the task.
            queries: How many to draw from each class.
        """
        classes = self.episodes(task_id[None]).classes[0, :, None]
        picks = jax.random.randint(
            key, (self.ways, queries), 0, jnp.array(self.pool.sizes)[classes]
        )
        query = gather_examples(self.pool.members[classes, picks], self.inputs, self.codes)
        return self.task(task_id).replace(query=query)

    def task(self, task_id: Array | int) -> Task:
        """One task, with no batch axis.

        Args:
            task_id: The number of the task.
        """
        return jax.tree.map(lambda leaf: leaf[0], self.tasks(jnp.asarray(task_id)[None]))


@jax.jit  # Step by step, this would compile some forty programs.
def _tasks(source: TaskSource, ids: Array) -> Task:
    return gather_tasks(source.episodes(ids), source.inputs, source.codes)


def support_of(tasks: Task | TaskSource, index: Array) -> Examples:
    """One task's support, from a batch of tasks or from a source of them."""
    if isinstance(tasks, Task):
        return jax.tree.map(lambda leaf: leaf[index], tasks.support)
    return tasks.task(index).support
