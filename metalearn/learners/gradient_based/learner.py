"""The step that gradient-based learners share: an update for each task, under an outer rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.gradient_based.base_learners import (
    Adapted,
    BaseLearner,
    FineTuning,
    OnTrunk,
)
from metalearn.learners.gradient_based.outer_rules import OuterRule
from metalearn.learners.interface import (
    Info,
    dropout_keys,
    statistics_of,
    task_keys,
    with_own_buffers,
    with_statistics,
    zero_support,
)
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.models.network import init_trunk
from metalearn.tasks import Examples, PyTree, Task, TaskMap, placed

TaskUpdate: TypeAlias = Callable[
    [BaseLearner, Array, PyTree, Examples, Examples], tuple[PyTree, Array]
]
"""G: `(base, key, weights, support, scored) -> (descent direction, loss on scored)`.

`scored` is the task's query with separate sets, and its support again with joint sets.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class GradientLearner:
    """A learner of weights that all tasks share. `metalearn.maml` and other factories fill it in.

    Attributes:
        base: How one task is learned from the shared weights.
        update: From one task to the direction in which it would move the shared weights.
        outer: Moves the shared weights by a batch of those directions, and owns the state.
        joint: Whether training scores each task on its support and ignores its queries (*joint
            sets*). A task with no queries is always scored so.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.
    """

    base: BaseLearner
    update: TaskUpdate
    outer: OuterRule
    joint: bool = False
    map_tasks: TaskMap = jax.vmap

    def __post_init__(self) -> None:
        has_factors = isinstance(self.base, FineTuning) and self.base.inner.learn_step_sizes
        if has_factors and self.update is not through_adaptation:
            raise ValueError("A first-order method can't learn step sizes. Use metalearn.maml.")

    @on_any_mesh
    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PyTree:
        """The state before any training. Its `weights` are the shared ones.

        Args:
            key: Seeds the first parameters.
            example_tasks: A batch of tasks like those to come. Only its shapes are read.
            trunk_params: Pre-trained variables for the trunk to start from. By default they are the
                model's own, or random.
        """
        examples, statistics = zero_support(example_tasks), None
        if isinstance(self.base, OnTrunk):
            trunk_params, statistics = init_trunk(
                key, self.base.model, examples.inputs, trunk_params
            )
        weights = self._base(statistics).init(key, examples, trunk_params)
        if not jax.tree.leaves(weights):
            raise ValueError(
                "This learner has no weights to learn. Give it a model with parameters."
            )
        state = with_statistics(self.outer.init(weights), statistics)
        return placed(self.map_tasks, with_own_buffers(state))

    def task_update(
        self,
        key: Array,
        weights: PyTree,
        task: Task,
        *,
        statistics: PyTree = None,
        dropout_key: Array | None = None,
    ) -> tuple[PyTree, Array]:
        """One task's descent direction for the shared weights, and its loss.

        Args:
            key: Seeds any noise within the task.
            weights: The shared weights, as in `state.weights`.
            task: One task, with no batch axis.
            statistics: The state's `statistics`, for a trunk with stock batch norm.
            dropout_key: Turns dropout on, and seeds it.
        """
        support = task.support.zero_padding()
        scored = support if self.joint or task.query is None else task.query.zero_padding()
        return self.update(self._base(statistics, dropout_key), key, weights, support, scored)

    @on_any_mesh
    def step(self, key: Array, state: PyTree, tasks: Task) -> tuple[PyTree, Info]:
        """One step of meta-training.

        Repeated ids, and labels that are no class, raise. Under `jit` they change nothing and
        report NaN, as does an update that isn't finite.

        Args:
            key: Seeds any noise and dropout.
            state: The meta-learned state, from `init` or `step`.
            tasks: A batch of tasks with distinct ids.

        Returns:
            The next state, and a dict whose `objective` is the tasks' mean loss after adapting.
        """
        valid = check_ids(jnp.asarray(tasks.id)) & check_labels(tasks.support)
        valid &= check_labels(None if self.joint else tasks.query)
        shared_key, keys = task_keys(key, tasks.id)

        def update(
            weights: PyTree, stored: PyTree, key: Array, dropout: Array, task: Task
        ) -> PyTree:
            return self.task_update(key, weights, task, statistics=stored, dropout_key=dropout)

        update_all = self.map_tasks(Partial(update, state.weights, statistics_of(state)))
        updates, losses = update_all(keys, dropout_keys(key, tasks.id), tasks)
        stepped, info = self.outer.apply(shared_key, state, updates)
        stepped = with_statistics(stepped, statistics_of(state))
        valid &= all_finite(stepped.weights)
        info = flagged({"objective": losses.mean(), **info}, valid)
        return placed(self.map_tasks, (optax.tree.where(valid, stepped, state), info))

    @on_any_mesh
    def adapt(self, key: Array, state: PyTree, support: Examples) -> Adapted:
        """Learns one new task from the shared weights, and returns what `predict` needs.

        Args:
            key: Seeds any noise within the task.
            state: The meta-learned state, from `init` or `step`.
            support: One task's labelled examples.
        """
        valid, support = check_labels(support), support.zero_padding()
        base = self._base(statistics_of(state))
        weights = base.fit(key, self.outer.output(state), support, training=False)
        return flagged(base.freeze(weights, support), valid)

    @on_any_mesh
    def predict(self, adapted: Adapted, inputs: Array) -> Array:
        """One task's logits, as `[inputs, classes]`, or the outputs of a regression.

        Args:
            adapted: What `adapt` returned.
            inputs: `[inputs, ...]`, in the form of the support's inputs.
        """
        return self.base.predict(adapted, inputs)

    def _base(self, statistics: PyTree, dropout_key: Array | None = None) -> Any:
        if not isinstance(self.base, OnTrunk):
            return self.base
        return replace(self.base, statistics=statistics, dropout_key=dropout_key)


def through_adaptation(
    base: BaseLearner, key: Array, weights: PyTree, support: Examples, scored: Examples
) -> tuple[PyTree, Array]:
    """Minus the gradient of the loss after adapting, through the adaptation."""

    def loss(weights: PyTree) -> Array:
        return base.score(
            base.freeze(base.fit(key, weights, support, training=True), support), scored
        )

    value, gradient = jax.value_and_grad(loss)(weights)
    return optax.tree.scale(-1, gradient), value
