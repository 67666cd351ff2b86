"""Episodes: few-shot tasks as indices into a data set, drawn on the device from a key."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.data.dataset import Dataset
from metalearn.data.host_rows import indexable, kept_on_host
from metalearn.errors import InputError
from metalearn.tasks import Examples, Task

Count = int | tuple[int, int]
"""A number, or the least and the most of a range."""


def extremes(count: Count) -> tuple[int, int]:
    """The least and the most that a count can be."""
    return count if isinstance(count, tuple) else (count, count)


class ClassPool(struct.PyTreeNode):
    """The classes that episodes are drawn from. Make one with `class_pool`.

    `members` is `[classes, largest class]`: row numbers in the data set, padded with -1.
    """

    members: Array
    class_names: tuple[str, ...] = struct.field(pytree_node=False)
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def check(self, *, ways: Count, shots: Count, queries: int) -> None:
        """Raises `InputError` unless such episodes can be drawn."""
        for name, count in (("ways", ways), ("shots", shots)):
            if isinstance(count, tuple) and not (len(count) == 2 and 1 <= count[0] <= count[1]):
                raise InputError(f"A range of {name} is (least, most), from 1 up, not {count}.")
        ways, shots = extremes(ways)[1], extremes(shots)[1]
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
        classes: `[tasks, ways]`, each class's position in the pool.
        support: `[tasks, ways, shots]`, the rows to learn from, with -1 for padding.
        query: `[tasks, ways, queries]`, the rows to score on, with -1 for padding.
        class_mask: `[tasks, ways]`, the classes that each task has, if the ways are a range.
    """

    ids: Array
    classes: Array
    support: Array
    query: Array
    class_mask: Array | None = None


def class_pool(dataset: Dataset, class_names: Sequence[str] | None = None) -> ClassPool:
    """The pool of the named classes, or of all, for a `TaskSource` to draw from."""
    names = dataset.class_names if class_names is None else tuple(class_names)
    if len(set(names)) < len(names) or not set(names) <= set(dataset.class_names):
        raise InputError("A pool's classes must be distinct, and among the data set's class_names.")
    ends = np.cumsum(np.bincount(dataset.labels, minlength=len(dataset.class_names)))
    by_class = np.split(np.argsort(dataset.labels, kind="stable"), ends)
    rows = [by_class[dataset.class_names.index(name)] for name in names]
    return ClassPool(jnp.asarray(padded_rows(rows)), names, tuple(map(len, rows)))


def padded_rows(classes: Sequence[np.ndarray]) -> np.ndarray:
    """[classes, largest size]: each class's row numbers, and then -1."""
    members = np.full((len(classes), max(map(len, classes), default=0)), -1, np.int32)
    for padded, rows in zip(members, classes, strict=True):
        padded[: len(rows)] = rows
    return members


def drawn_rows(key: Array, members: Array, count: int) -> Array:
    """`[classes, count]`: some of each class's `members`, without replacement."""
    scores = jnp.where(members >= 0, _uniform(key, members.shape), -1)
    return jnp.take_along_axis(members, jax.lax.top_k(scores, count)[1], axis=1)


def gather_tasks(episodes: Episodes, inputs: Array, codes: Array | None = None) -> Task:
    """The batch of tasks that the episodes point to, in the pool's data set."""

    def examples(rows: Array) -> Examples:
        return gather_examples(rows, inputs, codes).replace(class_mask=episodes.class_mask)

    query = examples(episodes.query) if episodes.query.shape[-1] else None
    return Task(episodes.ids, examples(episodes.support), query)


def gather_examples(rows: Array, inputs: Array, codes: Array | None = None) -> Examples:
    """The examples at [..., ways, count] row numbers. A row number of -1 is padding."""
    *batch, ways, count = rows.shape
    rows = rows.reshape(*batch, ways * count)
    return Examples(
        inputs=indexable(inputs)[rows],
        targets=jnp.broadcast_to(jnp.repeat(jnp.arange(ways, dtype=jnp.int32), count), rows.shape),
        mask=rows >= 0,
        codes=None if codes is None else indexable(codes)[rows],
        num_classes=ways,
    )


def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    # A fixed dtype gives the same episodes with and without JAX's 64-bit mode.
    return jax.random.uniform(key, shape, jnp.float32)


class TaskSource(struct.PyTreeNode):
    """An endless numbered list of episodes. Task i is the same whenever it is asked for.

    The last three fields are static under `jit`. Given a range `(least, most)` of ways or shots,
    each task draws its own number, uniformly and with both ends included. It is then padded to the
    most, and `Examples.class_mask` marks its classes, which are the first ones.

    Attributes:
        key: Fixes the list.
        pool: The classes to draw from, as `class_pool` gives.
        inputs: The whole data set's inputs, which the pool's rows refer to. A memory-mapped array
            stays on its disk, even under `jit`, and only each task's rows are read.
        codes: Their codes, for LML, or None.
        ways: The number of classes in a task, or its range.
        shots: The number of examples of each class that a task learns from, or its range.
        queries: The number of further examples of each class that it is scored on.
    """

    key: Array
    pool: ClassPool
    inputs: Array
    codes: Array | None = None
    ways: Count = struct.field(pytree_node=False, kw_only=True)
    shots: Count = struct.field(pytree_node=False, kw_only=True)
    queries: int = struct.field(pytree_node=False, kw_only=True, default=0)

    def __post_init__(self) -> None:
        for name in ("ways", "shots"):
            if isinstance(count := getattr(self, name), list):  # `jit` needs to hash it.
                object.__setattr__(self, name, tuple(count))
        for name in ("inputs", "codes"):
            object.__setattr__(self, name, kept_on_host(getattr(self, name)))

    def episodes(self, ids: Array) -> Episodes:
        """The tasks with these ids, as row numbers in `inputs`, with classes in random order.

        An episode depends on the key and its own id alone, and its support not even on `queries`.
        So ids 0 to n − 1 are a fixed, finite set of tasks, and new ids are fresh episodes.
        """
        self.pool.check(ways=self.ways, shots=self.shots, queries=self.queries)
        least, most = np.transpose([extremes(self.ways), extremes(self.shots)])
        ways, shots = most.tolist()
        varies = isinstance(self.ways, tuple) or isinstance(self.shots, tuple)

        def sample(task_id: Array) -> Episodes:
            keys = jax.random.split(jax.random.fold_in(self.key, task_id), 3 if varies else 2)
            _, classes = jax.lax.top_k(_uniform(keys[0], (len(self.pool.sizes),)), ways)
            members = jnp.asarray(self.pool.members)[classes]
            rows = drawn_rows(keys[1], members, shots + self.queries)
            support, query = rows[:, :shots], rows[:, shots:]
            if not varies:
                return Episodes(task_id, classes, support, query)
            own_ways, own_shots = jax.random.randint(keys[2], (2,), least, most + 1, jnp.int32)
            has_class = jnp.arange(ways) < own_ways
            support = jnp.where(has_class[:, None] & (jnp.arange(shots) < own_shots), support, -1)
            query = jnp.where(has_class[:, None], query, -1)
            class_mask = has_class if isinstance(self.ways, tuple) else None
            return Episodes(task_id, classes, support, query, class_mask)

        return jax.vmap(sample)(jnp.asarray(ids))

    def tasks(self, ids: Array) -> Task:
        """The tasks with these ids, as a batch."""
        return _tasks(self, jnp.asarray(ids))

    def sample(self, key: Array, ids: Array) -> Task:
        """The tasks of the list that another key fixes. This makes a source an `Environment`."""
        return self.replace(key=key).tasks(ids)

    def task_with_new_draws(self, key: Array, task_id: Array, queries: int) -> Task:
        """One task whose `queries` of each class are drawn with replacement, support included.

        Their loss estimates the task's population loss, which is the test loss of joint sets.
        """
        task, classes = self.task(task_id), self.episodes(task_id[None]).classes[0, :, None]
        sizes = jnp.array(self.pool.sizes)[classes]
        rows = self.pool.members[classes, jax.random.randint(key, (len(sizes), queries), 0, sizes)]
        if (class_mask := task.support.class_mask) is not None:
            rows = jnp.where(class_mask[:, None], rows, -1)
        query = gather_examples(rows, self.inputs, self.codes)
        return task.replace(query=query.replace(class_mask=class_mask))

    def task(self, task_id: Array | int) -> Task:
        """One task, with no batch axis."""
        return jax.tree.map(lambda leaf: leaf[0], self.tasks(jnp.asarray(task_id)[None]))


@jax.jit  # Step by step, this would compile some forty programs.
def _tasks(source: TaskSource, ids: Array) -> Task:
    return gather_tasks(source.episodes(ids), source.inputs, source.codes)


def support_of(tasks: Task | TaskSource, index: Array) -> Examples:
    """One task's support, from a batch of tasks or from a source of them."""
    if isinstance(tasks, Task):
        return jax.tree.map(lambda leaf: leaf[index], tasks.support)
    return tasks.task(index).support
