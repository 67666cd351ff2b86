"""The loss of a linear head on fixed features. Learning a task on a frozen trunk is mostly this."""

from collections.abc import Callable

import jax
import optax
from jax import Array, lax

from metalearn.learners.interface import Loss, mean_loss
from metalearn.models.network import linear_head
from metalearn.tasks import Examples, mask_logits


def head_loss(
    loss: Loss, features: Array, examples: Examples, *, reused: bool
) -> Callable[[Array], Array]:
    """The examples' mean loss, as a function of a [classes, features + 1] head.

    If the function is `reused` in a loop, a transposed copy of the features is made here for it.
    """
    if loss is not optax.softmax_cross_entropy_with_integer_labels:
        return lambda head: mean_loss(loss, linear_head(head, features), examples)
    # With a few classes, only the examples' axis is long enough to fill a CPU's vectors.
    columns, labels = features.T, examples.memberships().T
    if reused:
        columns, labels = lax.optimization_barrier((columns, labels))

    def cross_entropy(head: Array) -> Array:
        biases = mask_logits(head[:, -1], examples.class_mask)
        logits = _by_class(head[:, :-1], features, columns) + biases[:, None]
        return examples.average(jax.nn.logsumexp(logits, axis=0) - (labels * logits).sum(0))

    return cross_entropy


@jax.custom_jvp
def _by_class(weights: Array, rows: Array, columns: Array) -> Array:
    """weights @ columns. Its gradient reads the same features as `rows`, so neither transposes."""
    return weights @ columns


@_by_class.defjvp
def _by_class_jvp(given: tuple[Array, ...], moves: tuple[Array, ...]) -> tuple[Array, Array]:
    (weights, rows, _), (moved_weights, _, moved_columns) = given, moves
    change = lax.dot_general(moved_weights, rows, (((1,), (1,)), ((), ())))
    return _by_class(*given), change + weights @ moved_columns
