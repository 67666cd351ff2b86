"""The error of a learner's fit to a whole support: on each task's queries, or cross-validated."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.compiling import UNOPTIMISED, jitted_for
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


def measure_tasks(
    key: Array,
    learner: Learner,
    loss: Loss,
    state: PyTree,
    tasks: Any,
    count: int,
    *,
    keep: Callable[[Any, Array], PyTree],
    block: int,
    progress: Callable[[int], None],
) -> tuple[np.ndarray, PyTree]:
    """Each task's error on its queries, and what `keep` takes from its block and their outputs.

    They are a batch, or the first `count` of any pytree with `tasks(ids)`.
    """
    blocks = []
    for ids in whole_blocks(count, block):
        batch = _batch(tasks, ids)
        if batch.query is None:
            raise ValueError("A forecast is calibrated on tasks with queries.")
        uneven = _needs_offsets(batch.support)
        quickly = batch.support.inputs.ndim == 3  # Images take far longer.
        measure = jitted_for(_measure, learner, loss, uneven, quickly=quickly)
        errors, outputs = measure(key, state, ids, batch)
        blocks.append((errors, keep(batch, outputs)))
        progress(int(ids[-1]) + 1)
    errors, kept = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
    if not np.isfinite(errors).all():
        raise FloatingPointError("A task's error isn't finite. Try a lower learning rate.")
    if errors.min() < 0:
        raise ValueError("A forecast needs a loss that is never negative.")
    return errors.astype(np.float64), kept


def fitted_lazily(
    key: Array, learner: Learner, state: PyTree, support: Examples
) -> Callable[[Array], Array]:
    """From inputs to the outputs of the fit that `measure_tasks` would make. It fits when asked."""

    @cache
    def fit() -> tuple[PyTree, Array]:
        with jax.ensure_compile_time_eval():  # The first call may be under `jit`.
            return jitted_for(fit_balanced, learner, _needs_offsets(support))(key, state, support)

    return lambda inputs: jitted_for(_predict, learner)(*fit(), inputs)


@jax.default_matmul_precision("highest")
def _predict(learner: Learner, adapted: PyTree, offsets: Array, inputs: Array) -> Array:
    return predict_each(learner, adapted, inputs) + offsets


def cross_validated_losses(
    key: Array, learner: Learner, loss: Loss, state: PyTree, support: Examples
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
    losses = np.zeros(len(folds))
    losses_without = jitted_for(_losses_without, learner, loss, _needs_offsets(support))
    for fold in np.unique(folds[is_scored]):
        found = losses_without(key, state, support, folds == fold)
        losses[folds == fold] = np.asarray(found)[folds == fold]
    return support.replace(inputs=losses, mask=is_scored, codes=None)


def _needs_offsets(support: Examples) -> bool:
    """Of one task, or of any in a batch."""
    labels = support.replace(inputs=None, codes=None)
    return support.balanced and bool(np.asarray(jax.jit(is_uneven)(labels)).any())


@partial(jax.jit, compiler_options=UNOPTIMISED)
def _batch(tasks: Any, ids: Array) -> Task:
    if isinstance(tasks, Task):
        return jax.tree.map(lambda leaf: leaf[ids], tasks)
    return tasks.tasks(ids)


def _outputs(
    learner: Learner, uneven: bool, key: Array, state: PyTree, support: Examples, scored: Examples
) -> tuple[Array, Array]:
    """Of the fit to all of `support`, without and with any spreads. Infinity becomes NaN."""
    adapted, offsets = fit_balanced(learner, uneven, key, state, support)
    if is_transductive(learner):
        outputs = predict_examples(learner, adapted, scored) + offsets
    else:
        outputs = _predict(learner, adapted, offsets, scored.inputs)
    outputs = jnp.where(jnp.isfinite(outputs), outputs, jnp.nan)
    return outputs, with_spread(learner, adapted, scored.inputs, outputs)


@jax.default_matmul_precision("highest")
def _measure(
    learner: Learner, loss: Loss, uneven: bool, key: Array, state: PyTree, ids: Array, tasks: Task
) -> tuple[Array, Array]:
    def measure(number_and_task: tuple[Array, Task]) -> tuple[Array, Array]:
        number, task = number_and_task
        assert task.query is not None
        query, own_key = task.query.zero_padding(), jax.random.fold_in(key, number)
        outputs, whole = _outputs(learner, uneven, own_key, state, task.support, query)
        error = mean_loss(loss, outputs, query)
        return jnp.where(jnp.isnan(whole).any(), jnp.nan, error), whole

    # Features are quicker side by side, and images would fill the memory.
    return jax.lax.map(
        measure, (ids, tasks), batch_size=len(ids) if tasks.support.inputs.ndim == 3 else None
    )


@jax.default_matmul_precision("highest")
def _losses_without(
    learner: Learner,
    loss: Loss,
    uneven: bool,
    key: Array,
    state: PyTree,
    support: Examples,
    left_out: Array,
) -> Array:
    others = support.replace(mask=support.mask & ~left_out)
    outputs, _ = _outputs(learner, uneven, key, state, others, support.zero_padding())
    return loss(outputs, support.targets).reshape(len(outputs), -1).sum(-1)
