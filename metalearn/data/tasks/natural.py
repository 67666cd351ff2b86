"""Natural tasks: each is the rows of one user, site or other source, with labels in common."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from numpy.typing import ArrayLike

from metalearn.errors import InputError
from metalearn.tasks import Examples, Task


class NaturalTasks(struct.PyTreeNode):
    """A numbered list of real tasks, such as users or sites. Make one with `NaturalTasks.of`.

    Ids 0 to `count` − 1 are the tasks themselves, each with one seeded choice of its support.
    Higher ids come round to them again with other choices. Those serve for training, but they
    aren't independent tasks, and no bound may count them.

    Attributes:
        key: Fixes which rows of each task are its support.
        examples: The rows of all tasks.
        rows: The positions in `examples`, sorted by task.
        starts: `[tasks]`, where each task begins in `rows`.
        sizes: `[tasks]`, each task's number of rows.
        largest: The size of the largest task. It is static under `jit`, as are the next two.
        shots: The number of rows that a task learns from. A smaller task is padded.
        queries: The most rows that a task is scored on, from the rest of its rows. They are padded
            too.
        in_order: Whether `rows` are in time order, and each task's support is its first rows.
    """

    key: Array
    examples: Examples
    rows: Array
    starts: Array
    sizes: Array
    largest: int = struct.field(pytree_node=False, kw_only=True)
    shots: int = struct.field(pytree_node=False, kw_only=True)
    queries: int = struct.field(pytree_node=False, kw_only=True)
    in_order: bool = struct.field(pytree_node=False, kw_only=True, default=False)

    @classmethod
    def of(
        cls,
        key: Array,
        examples: Examples,
        tasks: ArrayLike,
        *,
        shots: int,
        queries: int | None = None,
        order: ArrayLike | None = None,
    ) -> Self:
        """The tasks that some rows make up.

        Args:
            examples: The rows of all tasks, with no padding.
            tasks: Each row's task, numbered from 0 with none missing.
            queries: The most rows that a task is scored on. None takes all its other rows, and 0
                gives none.
            order: A number for each row, such as its time. A task's support is then its first
                rows, and not a random choice. Rows that tie stay in the order given.
        """
        sizes = np.bincount(tasks := np.asarray(tasks))
        if tasks.shape != examples.mask.shape or sizes.min() <= (0 if queries == 0 else shots):
            raise InputError(
                f"Each example needs a task, and each task more rows than its {shots} shots."
            )
        largest = int(sizes.max())
        shots = min(shots, largest)
        rows = np.lexsort([tasks] if order is None else [np.asarray(order), tasks])
        arrays = rows, np.cumsum(sizes) - sizes, sizes
        return cls(
            key,
            jax.tree.map(jnp.asarray, examples),
            *(jnp.asarray(array, jnp.int32) for array in arrays),
            largest=largest,
            shots=shots,
            queries=largest - shots if queries is None else min(queries, largest - shots),
            in_order=order is not None,
        )

    @property
    def count(self) -> int:
        """How many real tasks there are."""
        return len(self.sizes)

    def tasks(self, ids: Array) -> Task:
        """Some tasks, as a batch."""
        return jax.vmap(self.task)(jnp.asarray(ids))

    def task(self, task_id: Array | int) -> Task:
        """One task, with no batch axis."""
        rows = self.shuffled_rows(task_id := jnp.asarray(task_id))

        def examples_at(rows: Array) -> Examples:
            return self.examples.take(rows).replace(mask=rows >= 0).zero_padding()

        query = examples_at(rows[self.shots :]) if self.queries else None
        return Task(task_id, examples_at(rows[: self.shots]), query)

    def shuffled_rows(self, task_id: Array) -> Array:
        """The numbers of a task's support rows and then of its queries, with -1 for padding."""
        start, size = self.starts[task_id % self.count], self.sizes[task_id % self.count]
        draws = jax.random.uniform(
            jax.random.fold_in(self.key, task_id), (self.largest,), jnp.float32
        )
        places = jnp.arange(self.largest)
        if self.in_order:
            draws = jnp.where(places < self.shots, 1 + self.shots - places, draws)
        draws = jnp.where(places < size, draws, -1)
        _, places = jax.lax.top_k(draws, self.shots + self.queries)
        return jnp.where(places < size, self.rows[start + places], -1)


def support_in_words(*, in_order: bool) -> str:
    """What a new task's support must be, for a guarantee from other tasks to cover it."""
    if in_order:
        return "its first rows"
    return "a random sample of its rows, and not its first ones (for those, use --order-column)"
