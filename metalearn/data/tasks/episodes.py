"""Episodes: few-shot tasks as indices into a data set, drawn on the device from a key."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.data.dataset import Dataset
from metalearn.errors import InputError
from metalearn.tasks import Examples, Task


class ClassPool(struct.PyTreeNode):
    """The classes that episodes are drawn from, and their rows. Make one with `class_pool`.

    Attributes:
        members: `[classes, largest class]` row numbers in the data set, padded with -1.
        class_names: Each class's name, for messages. It is static under `jit`.
        sizes: The number of rows in each class. It is static too.
    """

    members: Array
    class_names: tuple[str, ...] = struct.field(pytree_node=False)
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def check(self, *, ways: int, shots: int, queries: int) -> None:
        """Raises `InputError` unless such episodes can be drawn.

        Args:
            ways: The number of classes in a task.
            shots: The number of examples of each class that a task learns from.
            queries: The number of further examples of each class that it is scored on.
        """
        if len(self.sizes) < ways:
            raise InputError(
                f"{ways}-way tasks need {ways} classes, but there are {len(self.sizes)}. "
                "Use fewer ways, or a split with more classes."
            )
        needed, (size, name) = shots + queries, min(zip(self.sizes, self.class_names, strict=True))
        if size < needed:
            raise InputError(
                f"Class {name!r} has {size} examples, but {shots} shots and {queries} queries "
                f"need {needed}. Use fewer shots or queries."
            )


class Episodes(struct.PyTreeNode):
    """Row numbers of a batch of tasks. A class's label is its position on the `ways` axis.

    Attributes:
        ids: `[tasks]`, each task's id.
        classes: `[tasks, ways]`, each class's position in the pool.
        support: `[tasks, ways, shots]`, the rows to learn from.
        query: `[tasks, ways, queries]`, the rows to score on.
    """

    ids: Array
    classes: Array
    support: Array
    query: Array


def class_pool(dataset: Dataset, class_names: Sequence[str] | None = None) -> ClassPool:
    """The pool of some of a data set's classes, for a `TaskSource` to draw from.

    Args:
        dataset: The data set whose rows the pool points to.
        class_names: The classes to take, such as a part of a `Split`. None takes all.
    """
    names = dataset.class_names if class_names is None else tuple(class_names)
    if len(set(names)) < len(names) or not set(names) <= set(dataset.class_names):
        raise InputError("A pool's classes must be distinct, and among the data set's class_names.")
    rows = [np.flatnonzero(dataset.labels == dataset.class_names.index(name)) for name in names]
    return ClassPool(jnp.asarray(padded_rows(rows)), names, tuple(map(len, rows)))


def padded_rows(classes: Sequence[np.ndarray]) -> np.ndarray:
    """[classes, largest size]: each class's row numbers, and then -1."""
    members = np.full((len(classes), max(map(len, classes), default=0)), -1, np.int32)
    for padded, rows in zip(members, classes, strict=True):
        padded[: len(rows)] = rows
    return members


def sample_episodes(
    key: Array, pool: ClassPool, ids: Array, *, ways: int, shots: int, queries: int = 0
) -> Episodes:
    """One episode for each id, with classes in random order and disjoint support and queries.

    An episode depends on the key and its own id alone, and its support not even on `queries`. So
    ids 0 to n − 1 under one key are a fixed, finite set of tasks, and new ids are fresh episodes.
    """
    pool.check(ways=ways, shots=shots, queries=queries)

    def sample(task_id: Array) -> Episodes:
        class_key, row_key = jax.random.split(jax.random.fold_in(key, task_id))
        _, classes = jax.lax.top_k(_uniform(class_key, (len(pool.sizes),)), ways)
        members = pool.members[classes]
        scores = jnp.where(members >= 0, _uniform(row_key, members.shape), -1)
        rows = jnp.take_along_axis(members, jax.lax.top_k(scores, shots + queries)[1], axis=1)
        return Episodes(task_id, classes, rows[:, :shots], rows[:, shots:])

    return jax.vmap(sample)(jnp.asarray(ids))


def gather_tasks(episodes: Episodes, inputs: Array, codes: Array | None = None) -> Task:
    """The batch of tasks that the episodes point to, in the pool's data set."""
    has_queries = episodes.query.shape[-1] > 0
    return Task(
        id=episodes.ids,
        support=gather_examples(episodes.support, inputs, codes),
        query=gather_examples(episodes.query, inputs, codes) if has_queries else None,
    )


def gather_examples(rows: Array, inputs: Array, codes: Array | None = None) -> Examples:
    """The examples at [..., ways, count] row numbers. A row number of -1 is padding."""
    *batch, ways, count = rows.shape
    rows = rows.reshape(*batch, ways * count)
    return Examples(
        inputs=jnp.asarray(inputs)[rows],
        targets=jnp.broadcast_to(jnp.repeat(jnp.arange(ways, dtype=jnp.int32), count), rows.shape),
        mask=rows >= 0,
        codes=None if codes is None else jnp.asarray(codes)[rows],
        num_classes=ways,
    )


def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    # A fixed dtype gives the same episodes with and without JAX's 64-bit mode.
    return jax.random.uniform(key, shape, jnp.float32)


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
