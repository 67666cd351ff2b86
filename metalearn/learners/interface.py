"""What every learner offers, and the habits that they share."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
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


def check_ids(ids: Array, num_tasks: int | None = None) -> Array:
    """Whether a batch's ids are distinct and in range. Outside `jit` it raises if they aren't."""
    if ids.ndim != 1:
        raise ValueError(f"`step` takes a batch of tasks, but the ids have shape {ids.shape}.")
    ordered = jnp.sort(ids)
    valid = (ordered[0] >= 0) & (jnp.diff(ordered) > 0).all()
    if num_tasks is not None:
        valid &= ordered[-1] < num_tasks
    if not isinstance(valid, jax.core.Tracer) and not valid:
        limit = "" if num_tasks is None else f" to {num_tasks - 1}, as num_tasks is {num_tasks}"
        raise ValueError(f"A batch needs distinct task ids from 0{limit}, not {ids}.")
    return valid


def flagged(info: Info, valid: Array) -> Info:
    """The info of a step, or NaN throughout if its ids weren't valid."""
    return {name: jnp.where(valid, value, jnp.nan) for name, value in info.items()}


def blank_examples(example_tasks: Task) -> Examples:
    """One task's support as zeros, from a batch of arrays or of their shapes."""
    return jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)),
        example_tasks.support,
    )


def owned(state: PyTree) -> PyTree:
    """Gives each leaf its own buffer and a firm dtype, so `step` can donate it and traces once."""
    return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf), copy=True), state)


def mean_loss(loss: Loss, outputs: Array, examples: Examples) -> Array:
    """The mean loss of the real examples."""
    losses = loss(outputs, examples.targets)
    return examples.average(losses.reshape(len(losses), -1).sum(-1))
