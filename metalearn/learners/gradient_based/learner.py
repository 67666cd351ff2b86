"""The step that gradient-based learners share: an update for each task, under an outer rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.gradient_based.base_learners import (
    Adapted,
    FineTuning,
    Fit,
    InnerProblem,
    OnTrunk,
)
from metalearn.learners.interface import (
    Info,
    Loss,
    dropout_keys,
    task_keys,
    with_own_buffers,
    zero_support,
)
from metalearn.learners.optimizers import descend
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.models.network import Model, init_trunk
from metalearn.tasks import Examples, PyTree, Task, TaskMap, placed

Score: TypeAlias = Callable[[PyTree], Array]
"""From a task's own weights to their loss: on its queries or, with joint sets, on its support."""

TaskUpdate: TypeAlias = Callable[[Fit, Score, PyTree, InnerProblem], tuple[PyTree, Array]]
"""G: from the shared weights to the direction in which one task would move them, and its score."""


class PlainState(NamedTuple):
    """The shared weights, their optimiser's state, and any statistics that the trunk stores."""

    weights: PyTree
    moments: PyTree
    statistics: PyTree = None


@dataclass(frozen=True, eq=False)
class PlainRule:
    """Owns a learner's whole state, and hands the mean update, negated, to an optimiser."""

    optimizer: optax.GradientTransformation

    def init(self, weights: PyTree) -> PyTree:
        return PlainState(weights, self.optimizer.init(weights))

    def apply(
        self, key: Array, state: PyTree, updates: PyTree, losses: Array
    ) -> tuple[PyTree, Info]:
        """One step, and its info, from each task's descent direction and loss."""
        gradient = jax.tree.map(lambda leaf: -leaf.mean(0), updates)
        weights, moments = descend(self.optimizer, gradient, state.weights, state.moments)
        return state._replace(weights=weights, moments=moments), {"objective": losses.mean()}

    def output(self, state: PyTree) -> PyTree:
        """The weights that new tasks start from."""
        return state.weights


@dataclass(frozen=True, eq=False, kw_only=True)
class GradientLearner:
    """A learner of weights that all tasks share. `metalearn.maml` and other factories fill it in.

    Attributes:
        base: How one task is learned from the shared weights.
        update: From one task to the direction in which it would move the shared weights.
        outer: Moves the shared weights by a batch of those directions, and owns the state.
        joint: Whether training scores each task on its support and ignores its queries (*joint
            sets*). A task with no queries is always scored so.
        penalty: A term of a task's own update, on which that task descends too.
    """

    base: OnTrunk
    update: TaskUpdate
    outer: PlainRule
    joint: bool = False
    map_tasks: TaskMap = jax.vmap
    penalty: Callable[[PyTree], Array] | None = None

    def __post_init__(self) -> None:
        has_factors = getattr(self.base.fit, "learn_step_sizes", False)
        if has_factors and self.update is not through_adaptation:
            raise ValueError("A first-order method can't learn step sizes. Use metalearn.maml.")

    @on_any_mesh
    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PyTree:
        """The state before any training. Its `weights` are the shared ones."""
        examples = zero_support(example_tasks)
        params, statistics = init_trunk(key, self.base.model, examples.inputs, trunk_params)
        weights = replace(self.base, statistics=statistics).init(examples, params)
        if not jax.tree.leaves(weights):
            raise ValueError(
                "This learner has no weights to learn. Give it a model with parameters."
            )
        state = self.outer.init(weights)._replace(statistics=statistics)
        return placed(self.map_tasks, with_own_buffers(state))

    def task_update(
        self,
        key: Array,
        weights: PyTree,
        task: Task,
        *,
        statistics: PyTree = None,
        dropout_key: Array | None = None,
        centre: PyTree = None,
    ) -> tuple[PyTree, Array]:
        """One task's descent direction for the shared weights, and its loss.

        Args:
            key: Seeds any noise within the task.
            weights: The shared weights, as in `state.weights`.
            task: One task, with no batch axis.
            statistics: The state's `statistics`, for a trunk with stock batch norm.
            dropout_key: Turns dropout on, and seeds it.
            centre: What is taken from the update before any penalty sees it.
        """
        support = task.support.zero_padding()
        scored = support if self.joint or task.query is None else task.query.zero_padding()
        base = replace(self.base, statistics=statistics, dropout_key=dropout_key)
        problem, penalty = InnerProblem(base, key, support, training=True), self.penalty

        def score(own_weights: PyTree) -> Array:
            return base.score(base.freeze(own_weights, support), scored)

        if penalty is None:
            return self.update(base.fit, score, weights, problem)

        def term(weights: PyTree) -> tuple[Array, PyTree]:
            update, loss = self.update(base.fit, score, weights, problem)
            centred = update if centre is None else optax.tree.sub(update, centre)
            return penalty(centred), (update, loss)

        slope, (update, loss) = jax.grad(term, has_aux=True)(weights)
        return optax.tree.sub(update, slope), loss

    @on_any_mesh
    def step(self, key: Array, state: PyTree, tasks: Task) -> tuple[PyTree, Info]:
        """One step of meta-training.

        Repeated ids, and labels that are no class, raise. Under `jit` they change nothing and
        report NaN. So does an update that isn't finite, but a noisy learner takes that as zero.

        Returns:
            The next state, and a dict whose `objective` is the tasks' mean loss after adapting.
        """
        valid = check_ids(jnp.asarray(tasks.id)) & check_labels(tasks.support)
        valid &= check_labels(None if self.joint else tasks.query)
        shared_key, keys = task_keys(key, tasks.id)

        def update(weights: PyTree, shared: dict, key: Array, dropout: Array, task: Task) -> PyTree:
            return self.task_update(key, weights, task, dropout_key=dropout, **shared)

        shared = {"statistics": state.statistics, "centre": getattr(state, "centre", None)}
        update_all = self.map_tasks(Partial(update, state.weights, shared))
        updates, losses = update_all(keys, dropout_keys(key, tasks.id), tasks)
        stepped, info = self.outer.apply(shared_key, state, updates, losses)
        valid &= all_finite(stepped.weights)
        state = optax.tree.where(valid, stepped, state)
        return placed(self.map_tasks, (state, flagged(info, valid)))

    @on_any_mesh
    def adapt(self, key: Array, state: PyTree, support: Examples) -> Adapted:
        """Learns one new task from the shared weights, and returns what `predict` needs."""
        valid, support = check_labels(support), support.zero_padding()
        base = replace(self.base, statistics=state.statistics)
        problem = InnerProblem(base, key, support, training=False)
        weights = base.fit(self.outer.output(state), problem)
        return flagged(base.freeze(weights, support), valid)

    @on_any_mesh
    def predict(self, adapted: Adapted, inputs: Array, mask: Array | None = None) -> Array:
        """One task's logits, as `[inputs, classes]`, or the outputs of a regression.

        Only transductive normalisation reads the `mask`, which is False on the inputs' padding.
        """
        return self.base.predict(adapted, inputs, mask)


def through_adaptation(
    fit: Fit, score: Score, weights: PyTree, problem: InnerProblem
) -> tuple[PyTree, Array]:
    """Minus the gradient of the loss after adapting, through the adaptation."""
    value, gradient = jax.value_and_grad(lambda weights: score(fit(weights, problem)))(weights)
    return optax.tree.scale(-1, gradient), value


def gradient_learner(
    model: Model,
    optimizer: optax.GradientTransformation,
    fit: Fit,
    *,
    first_head: Callable[[tuple[int, int]], PyTree] = jnp.zeros,
    update: TaskUpdate = through_adaptation,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """A whole learner, from the function that fits one task. `metalearn.noisy` takes it.

    The other arguments are those of `metalearn.maml`.

    Args:
        fit: `(weights, problem) -> weights`. From the shared `{"trunk", "head"}` and a task's
            `InnerProblem`, it gives that task's own. An `InnerLoop` is such a function.
        first_head: From the shape of a task's head to the first shared `"head"`: any pytree.
        update: `(fit, score, weights, problem) -> (direction, loss)`, where `score` gives the loss
            of a task's own weights on its queries. By default it differentiates through `fit`.
    """
    base = FineTuning(
        model=model,
        fit=fit,
        first_head=first_head,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
    )
    return GradientLearner(
        base=base, update=update, outer=PlainRule(optimizer), map_tasks=map_tasks
    )
