"""The error of a learner's fit to a whole support: on each task's queries, or cross-validated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from metalearn.compiling import QUICKLY, UNOPTIMISED
from metalearn.evaluation.balancing import fit_balanced, is_uneven
from metalearn.evaluation.predicting import (
    is_transductive,
    predict_each,
    predict_examples,
    with_spread,
)
from metalearn.learners import Learner
from metalearn.learners.interface import Loss, mean_loss
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, PyTree, Task

_MOST_FOLDS = 50


@dataclass(frozen=True, eq=False)
class Fitting:
    """A learner and a loss. As a static argument, it shares programs by the learner's identity."""

    learner: Learner
    loss: Loss

    def __hash__(self) -> int:
        return hash((id(self.learner), self.loss))

    def __eq__(self, other: Any) -> bool:
        return self.learner is other.learner and self.loss == other.loss

    def outputs(
        self, key: Array, state: PyTree, support: Examples, uneven: bool, scored: Examples
    ) -> tuple[Array, Array]:
        """Of the fit to all of `support`, without and with any spreads. Infinity becomes NaN."""
        adapted, offsets = fit_balanced(self.learner, uneven, key, state, support)
        if is_transductive(self.learner):
            outputs = predict_examples(self.learner, adapted, scored) + offsets
        else:
            outputs = predict_each(self.learner, adapted, scored.inputs) + offsets
        outputs = jnp.where(jnp.isfinite(outputs), outputs, jnp.nan)
        return outputs, with_spread(self.learner, adapted, scored.inputs, outputs)


class Queries(NamedTuple):
    """What the fits to some tasks made of their queries, with each query's target and task."""

    outputs: np.ndarray
    targets: np.ndarray
    tasks: np.ndarray


class Measured(NamedTuple):
    """Each task's error on its queries, and the description of its support, in float64."""

    errors: np.ndarray
    descriptions: np.ndarray
    queries: Queries | None


def measure_tasks(
    key: Array,
    fitting: Fitting,
    state: PyTree,
    tasks: Any,
    count: int,
    describe: Callable[[Examples], ArrayLike],
    *,
    block: int,
    progress: Callable[[int], None],
    keep_queries: bool = False,
) -> Measured:
    """Of a batch, or of the first `count` of any pytree with `tasks(ids)`, a `block` at a time.

    `describe` is given batches of supports.
    """
    blocks, kept = [], []
    for ids in whole_blocks(count, block):
        batch = _batch(tasks, ids)
        if batch.query is None:
            raise ValueError("A forecast is calibrated on tasks with queries.")
        uneven = _needs_offsets(batch.support)
        effort = QUICKLY if batch.support.inputs.ndim == 3 else None  # Images take far longer.
        measure = jax.jit(_measure, static_argnums=(0, 1), compiler_options=effort)
        found, outputs = measure(fitting, uneven, key, state, ids, batch)
        blocks.append((found, describe(batch.support)))
        if keep_queries:
            kept.append((outputs, batch.query.targets, batch.query.mask))
        progress(int(ids[-1]) + 1)
    errors, descriptions = (
        np.concatenate(x, dtype=np.float64)[:count] for x in zip(*blocks, strict=True)
    )
    if not np.isfinite(errors).all():
        raise FloatingPointError("A task's error isn't finite. Try a lower learning rate.")
    if errors.min() < 0:
        raise ValueError("A forecast needs a loss that is never negative.")
    if not keep_queries:
        return Measured(errors, descriptions, None)
    outputs, targets, mask = (np.concatenate(x)[:count] for x in zip(*kept, strict=True))
    return Measured(errors, descriptions, Queries(outputs[mask], targets[mask], mask.nonzero()[0]))


def fitted_lazily(
    key: Array, fitting: Fitting, state: PyTree, support: Examples
) -> Callable[[Array], Array]:
    """From inputs to the outputs of the fit that `measure_tasks` would make. It fits when asked."""

    @cache
    def fit() -> tuple[PyTree, Array]:
        return _fit(fitting, _needs_offsets(support), key, state, support)

    def predict(inputs: Array) -> Array:
        with jax.ensure_compile_time_eval():  # The first call may be under `jit`.
            fitted = fit()
        return _predict(fitting, *fitted, inputs)

    return predict


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    fitting: Fitting, uneven: bool, key: Array, state: PyTree, support: Examples
) -> tuple[PyTree, Array]:
    return fit_balanced(fitting.learner, uneven, key, state, support)


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _predict(fitting: Fitting, adapted: PyTree, offsets: Array, inputs: Array) -> Array:
    return predict_each(fitting.learner, adapted, inputs) + offsets


def cross_validated_losses(
    key: Array, fitting: Fitting, state: PyTree, support: Examples
) -> Examples:
    """The examples that could be left out, with each one's loss when it was as their `inputs`.

    Up to 50 examples this is leave-one-out. A class's only example is never left out.
    """
    is_scored = np.asarray(support.mask)
    if jnp.issubdtype(support.targets.dtype, jnp.integer):
        members = np.asarray(support.memberships())
        is_scored = is_scored & (members @ members.sum(0) > 1)
    # Dealing the examples out in class order puts a class's examples in different folds.
    order = np.argsort(np.asarray(support.targets).reshape(len(is_scored), -1)[:, 0], kind="stable")
    folds = np.where(is_scored, np.argsort(order) % _MOST_FOLDS, -1)
    losses, uneven = np.zeros(len(folds)), _needs_offsets(support)
    for fold in np.unique(folds[is_scored]):
        found = _losses_without(fitting, uneven, key, state, support, folds == fold)
        losses[folds == fold] = np.asarray(found)[folds == fold]
    return support.replace(inputs=losses, mask=is_scored, codes=None)


def _needs_offsets(support: Examples) -> bool:
    """Of one task, or of any in a batch."""
    return support.balanced and bool(_any_is_uneven(support.replace(inputs=None, codes=None)))


@jax.jit
def _any_is_uneven(labels: Examples) -> Array:
    return jax.vmap(is_uneven)(jax.tree.map(jnp.atleast_2d, labels)).any()


@partial(jax.jit, compiler_options=UNOPTIMISED)
def _batch(tasks: Any, ids: Array) -> Task:
    if isinstance(tasks, Task):
        return jax.tree.map(lambda leaf: leaf[ids], tasks)
    return tasks.tasks(ids)


@jax.default_matmul_precision("highest")
def _measure(
    fitting: Fitting, uneven: bool, key: Array, state: PyTree, ids: Array, tasks: Task
) -> tuple[Array, Array]:
    def measure(number_and_task: tuple[Array, Task]) -> tuple[Array, Array]:
        number, task = number_and_task
        assert task.query is not None
        query, own_key = task.query.zero_padding(), jax.random.fold_in(key, number)
        outputs, whole = fitting.outputs(own_key, state, task.support, uneven, query)
        error = mean_loss(fitting.loss, outputs, query)
        return jnp.where(jnp.isnan(whole).any(), jnp.nan, error), whole

    # Features are quicker side by side, and images would fill the memory.
    return jax.lax.map(
        measure, (ids, tasks), batch_size=len(ids) if tasks.support.inputs.ndim == 3 else None
    )


@partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("highest")
def _losses_without(
    fitting: Fitting, uneven: bool, key: Array, state: PyTree, support: Examples, left_out: Array
) -> Array:
    others = support.replace(mask=support.mask & ~left_out)
    outputs, _ = fitting.outputs(key, state, others, uneven, support.zero_padding())
    return fitting.loss(outputs, support.targets).reshape(len(outputs), -1).sum(-1)
