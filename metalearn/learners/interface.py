"""What every learner offers, and the habits that they share."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.meshes import replicated
from metalearn.tasks import Examples, PyTree, Task, mask_logits

Info: TypeAlias = dict[str, Array]
"""A step's `objective`, and each of its terms by name."""

Loss: TypeAlias = Callable[[Array, Array], Array]
"""From [examples, outputs] and targets to each example's loss. Further axes are summed."""


class Learner(Protocol):
    """A meta-learning method as four pure functions. Any object that has them is a learner.

    `init` and `step` learn across tasks. `adapt` and `predict` solve one new task.
    """

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PyTree:
        """The state before any training.

        Args:
            example_tasks: A batch of tasks like those to come. Only its shapes are read.
            trunk_params: Pre-trained variables for the trunk to start from. By default they are the
                model's own, or random.
        """

    def step(self, key: Array, state: PyTree, tasks: Task) -> tuple[PyTree, Info]:
        """One step of meta-training, on a batch of tasks with distinct ids.

        It returns the next state, and a dict of scalars such as the `objective`.
        """

    def adapt(self, key: Array, state: PyTree, support: Examples) -> PyTree:
        """Learns one task, and returns any pytree that `predict` takes. Map it for several."""

    def predict(self, adapted: PyTree, inputs: Array) -> Array:
        """One task's logits, as `[inputs, classes]`, or the outputs of a regression."""


def task_keys(key: Array, task_ids: Array) -> tuple[Array, Array]:
    """A step's shared key, and one key for each task.

    A task's key depends on its id and not on its place in the batch, so draws are the same however
    tasks are chunked or sharded.
    """
    shared_key, per_task_key = jax.random.split(key)
    return shared_key, jax.vmap(jax.random.fold_in, (None, 0))(per_task_key, task_ids)


def dropout_keys(key: Array, task_ids: Array) -> Array:
    """Another key for each task, from the same step's key, and independent of `task_keys`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.split(key, 3)[2], task_ids)


def zero_support(example_tasks: Task) -> Examples:
    """One task's support as zeros, from a batch of arrays or of their shapes."""
    return jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)),
        example_tasks.support,
    )


def with_own_buffers(state: PyTree) -> PyTree:
    """Gives each leaf its own buffer and a firm dtype, so `step` can donate it and traces once."""
    return replicated(jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x), copy=True), state))


def mean_loss(loss: Loss, outputs: Array, examples: Examples) -> Array:
    """The mean loss of the real examples. For one output, targets may be [examples] too."""
    targets, outputs = examples.targets, mask_logits(outputs, examples.class_mask)
    if _pairs_every_row_with_every_target(loss, outputs, targets):
        if outputs.shape != (*targets.shape, 1):
            raise ValueError(
                f"This loss broadcasts outputs of shape {outputs.shape} against targets of shape "
                f"{targets.shape}. Give targets as [examples, outputs], and a loss of those shapes."
            )
        targets = targets[:, None]
    losses = loss(outputs, targets)
    return examples.average(losses.reshape(len(losses), -1).sum(-1))


def _pairs_every_row_with_every_target(loss: Loss, outputs: Array, targets: Array) -> bool:
    """A loss that pairs each row with its own target can't take more rows than targets."""
    if outputs.shape[-1] not in {1, len(targets)}:
        return False
    more_rows = jax.ShapeDtypeStruct((len(outputs) + 1, *outputs.shape[1:]), outputs.dtype)
    try:
        losses = jax.eval_shape(lambda *pair: loss(*pair), more_rows, targets)
    except (AssertionError, IndexError, TypeError, ValueError):
        return False
    return len(targets) > 1 and losses.shape[:1] != targets.shape[:1]
