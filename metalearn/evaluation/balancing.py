"""Learning for the class-balanced error, from classes of unequal size.

Weighting the loss is not enough. With many features, a fit separates a small class's few examples
whatever they weigh, and then misses its new ones. So each class's logit also gets an offset, which
is fitted to cross-validated logits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.evaluation.predicting import predict_examples
from metalearn.learners import Learner
from metalearn.tasks import Examples, PyTree, class_counts, mask_logits

_FOLDS = 3
_ROUNDS = 100
EVEN_ENOUGH = 1.5
"""Up to this ratio of class sizes, offsets gain nothing for the fits that they cost."""


def own_class_counts(examples: Examples) -> Array:
    """[..., classes] sizes. An absent class repeats the largest, so it is no extreme."""
    sizes, has_class = class_counts(examples), examples.class_mask
    return sizes if has_class is None else jnp.where(has_class, sizes, sizes.max(-1, keepdims=True))


def is_uneven(examples: Examples) -> Array:
    """Whether each task's classes need offsets."""
    return are_uneven(own_class_counts(examples))


def are_uneven(sizes: Any) -> Any:
    """Whether classes of these sizes need offsets."""
    return (sizes.min(-1) > 0) & (sizes.max(-1) > EVEN_ENOUGH * sizes.min(-1))


def class_offsets(
    key: Array, learner: Learner, fit: Callable[[Examples], PyTree], examples: Examples
) -> Array:
    """[classes] to add to the logits of `fit(examples)`. They are zero unless it `is_uneven`."""
    examples = examples.replace(balanced=True).zero_padding()
    members = examples.memberships()
    folds = examples.folds(key, _FOLDS)
    is_alone = members @ ((jax.nn.one_hot(folds, _FOLDS).T @ members) > 0).sum(0) == 1

    def held_out_logits(logits: Array, fold: Array) -> tuple[Array, None]:
        adapted = fit(examples.replace(mask=examples.mask & ((folds != fold) | is_alone)))
        predicted = predict_examples(learner, adapted, examples).astype(logits.dtype)
        return jnp.where((folds == fold)[:, None], predicted, logits), None

    logits, _ = jax.lax.scan(held_out_logits, jnp.zeros(members.shape), jnp.arange(_FOLDS))
    return evening_offsets(logits, examples)


def evening_offsets(logits: Array, examples: Examples) -> Array:
    """The `class_offsets`, from the cross-validated logits of some `balanced` examples."""
    has_class = jnp.broadcast_to(
        examples.class_mask is None or examples.class_mask, logits.shape[1]
    )

    def even_out(_: int, offsets: Array) -> Array:
        # At the least balanced cross-entropy, every class is predicted equally often.
        shares = examples.average(
            jax.nn.softmax(mask_logits(logits, examples.class_mask) + offsets).T
        )
        return jnp.where(has_class, offsets - jnp.log(has_class.sum() * shares.clip(min=1e-30)), 0)

    offsets = jax.lax.fori_loop(0, _ROUNDS, even_out, jnp.zeros(examples.num_classes))
    return jnp.where(is_uneven(examples), offsets, 0)


@jax.default_matmul_precision("highest")
def fit_balanced(
    learner: Learner, uneven: bool, key: Array, state: PyTree, support: Examples
) -> tuple[PyTree, Array]:
    """What any learner makes of a task, and its logits' offsets if its classes are `uneven`.

    The offsets also rule out the classes that the task lacks, whatever the learner says of them.
    """
    offsets = mask_logits(jnp.zeros(support.num_classes), support.class_mask)
    if not uneven:
        return learner.adapt(key, state, support), offsets
    fit_key, fold_key = jax.random.split(key)
    fit = partial(learner.adapt, fit_key, state)
    return fit(support), offsets + class_offsets(fold_key, learner, fit, support)
