"""Episodes whose classes have given sizes, and a list of them in which no two share a class."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from metalearn.compiling import UNOPTIMISED
from metalearn.data.tasks.episodes import drawn_rows, gather_examples
from metalearn.errors import InputError
from metalearn.tasks import Task


class SizedEpisodes(struct.PyTreeNode):
    """A numbered list of episodes, whose supports count each class equally.

    Attributes:
        key: Fixes the rows of each episode.
        classes: [episodes, ways] positions in `members`.
        members: [classes, largest class] row numbers in `inputs` and `codes`, padded with -1.
        sizes: The support examples of each of an episode's classes. Static.
        queries: Of each class. Static.
        related: Whether each episode's classes are from one group. Static.
    """

    key: Array
    classes: Array
    members: Array
    inputs: Array
    codes: Array | None
    sizes: tuple[int, ...] = struct.field(pytree_node=False)
    queries: int = struct.field(pytree_node=False)
    related: bool = struct.field(pytree_node=False)

    @classmethod
    def of(
        cls,
        key: Array,
        members: Array,
        inputs: Array,
        codes: Array | None,
        *,
        sizes: tuple[int, ...],
        queries: int,
        count: int | None = None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """`count` episodes that may overlap or, by default, a random partition of the classes.

        If each class is in one of some `groups`, an episode's classes are all from the same one.
        """
        ways, held = len(sizes), (np.asarray(members) >= 0).sum(1)
        if len(held) < ways or queries < 1 or held.min() < max(sizes) + queries:
            raise InputError(
                f"These tasks need {ways} classes or more, each with {max(sizes)} examples and at "
                f"least {max(queries, 1)} more for queries."
            )
        draws, row_key = _draws_and_key(key, (count or 1, len(held)))
        order = np.argsort(np.asarray(draws), kind="stable")
        related, groups = groups is not None, np.zeros(len(held), int) if groups is None else groups
        if not has_episodes(groups, ways):
            raise InputError(f"These tasks need a group of {ways} classes or more.")
        classes = [_episodes_of(shuffled, groups, ways, 1 if count else None) for shuffled in order]
        arrays = np.concatenate(classes), members, inputs, codes
        listed, members, inputs, codes = jax.device_put(arrays)
        return cls(row_key, listed, members, inputs, codes, sizes, queries, related)

    @property
    def count(self) -> int:
        return len(self.classes)

    def tasks(self, ids: Array) -> Task:
        return jax.vmap(self.task)(jnp.asarray(ids))

    def task(self, task_id: Array) -> Task:
        """One episode, with no batch axis."""
        members, largest = self.members[self.classes[task_id]], max(self.sizes)
        rows = drawn_rows(jax.random.fold_in(self.key, task_id), members, largest + self.queries)
        support = gather_examples(rows[:, :largest], self.inputs, self.codes)
        kept = np.flatnonzero(np.arange(largest) < np.array(self.sizes)[:, None])
        query = gather_examples(rows[:, largest:], self.inputs, self.codes)
        return Task(task_id, support.take(jnp.asarray(kept)).replace(balanced=True), query)


@partial(jax.jit, static_argnums=1, compiler_options=UNOPTIMISED)
def _draws_and_key(key: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    class_key, row_key = jax.random.split(key)
    return jax.random.uniform(class_key, shape, jnp.float32), row_key


def has_episodes(groups: np.ndarray, ways: int) -> bool:
    """Whether some group has enough classes for an episode."""
    return bool(np.unique(groups, return_counts=True)[1].max(initial=0) >= ways)


def _episodes_of(
    shuffled: np.ndarray, groups: np.ndarray, ways: int, most: int | None
) -> np.ndarray:
    """[episodes, ways]: each group's classes in turn, starting with the first class's group."""
    own = groups[shuffled]
    by_group = (shuffled[own == group] for group in dict.fromkeys(own.tolist()))
    whole = [classes[: len(classes) // ways * ways] for classes in by_group]
    return np.concatenate(whole).reshape(-1, ways)[:most]


def classes_in_words(*, related: bool) -> str:
    """What must be said of the classes of the episodes that a forecast is from."""
    if related:
        return "The classes of each were from one group, and yours must be no more alike than that."
    return (
        "Their classes were drawn at random. Related classes, such as the intents of one product, "
        "are harder to tell apart and exceed it more often: for those, give the run --group-column."
    )
