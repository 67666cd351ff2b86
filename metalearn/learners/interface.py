"""What every learner offers, and how it derives its keys."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import jax
from jax import Array

from metalearn.tasks import Examples, PyTree, Task

Info: TypeAlias = dict[str, Array]
"""A step's `objective`, and each of its terms by name."""

Loss: TypeAlias = Callable[[Array, Array], Array]
"""From [examples, outputs] and targets to each example's loss. Further axes are summed."""


class Learner(Protocol):
    """A meta-learning method as four pure functions. Any object that has them is a learner."""

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PyTree:
        """The first state, from the shapes of a batch of tasks and any pre-trained parameters."""

    def step(self, key: Array, state: PyTree, tasks: Task) -> tuple[PyTree, Info]:
        """One outer step on a batch of distinct tasks."""

    def adapt(self, key: Array, state: PyTree, support: Examples) -> PyTree:
        """What is learned from one task. Map it with `jax.vmap` for several."""

    def predict(self, adapted: PyTree, inputs: Array) -> Array:
        """[inputs, classes] logits, or the outputs of a regression."""


def task_keys(key: Array, task_ids: Array) -> tuple[Array, Array]:
    """A step's shared key, and one key for each task.

    A task's key depends on its id and not on its place in the batch, so draws are the same however
    tasks are chunked or sharded.
    """
    shared_key, per_task_key = jax.random.split(key)
    return shared_key, jax.vmap(jax.random.fold_in, (None, 0))(per_task_key, task_ids)
