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
    sizes = tuple(map(len, rows))
    members = np.full((len(names), max(sizes, default=0)), -1, np.int32)
    for padded, class_rows in zip(members, rows, strict=True):
        padded[: len(class_rows)] = class_rows
    return ClassPool(jnp.asarray(members), names, sizes)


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
