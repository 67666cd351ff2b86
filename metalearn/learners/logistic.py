"""Logistic regression on frozen features: the learner for when nothing was meta-learned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.interface import Info
from metalearn.learners.solver import MOST_STEPS as MOST_STEPS
from metalearn.learners.solver import minimised
from metalearn.learners.validity import check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.models.network import linear_head, measure_features
from metalearn.tasks import Examples, PyTree, Task, mask_logits, safe_divisor

DEFAULT_PENALTY = 1.0
TOLERANCE = 1e-4
_LOGITS_AT_A_TIME = 2**22


class Fitted(NamedTuple):
    """A [classes, features + 1] head, for features less their `centre` and over their `scale`."""

    centre: Array
    scale: Array
    head: Array


@dataclass(frozen=True)
class LogisticRegression:
    """Logistic regression on each task alone, by L-BFGS. It meta-learns nothing.

    It centres a task's features, and scales them all by one number to a mean square length of 1.
    For m examples, it then minimises

        loss + (penalty/m)·‖W‖²/2

    Attributes:
        penalty: The price of large weights. The biases go free.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> learner = metalearn.learners.LogisticRegression()
        >>> adapted = jax.jit(learner.adapt)(jax.random.key(0), {}, examples)
        >>> learner.predict(adapted, inputs).argmax(-1).tolist()
        [0, 1]
    """

    penalty: float = DEFAULT_PENALTY

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PyTree:
        """An empty state."""
        return {}

    def step(self, key: Array, state: PyTree, tasks: Task) -> tuple[PyTree, Info]:
        """Changes nothing."""
        return state, {}

    @on_any_mesh
    def adapt(self, key: Array, state: PyTree, support: Examples) -> Fitted:
        """The fit to one task."""
        return fit_logistic(support, self.penalty)

    @on_any_mesh
    def predict(self, adapted: Fitted, inputs: Array) -> Array:
        """The logits, as `[inputs, classes]`."""
        return linear_head(adapted.head, (_features(inputs) - adapted.centre) / adapted.scale)


def fit_logistic(
    support: Examples, penalty: Any, prior: Array | None = None, start: Array | None = None
) -> Fitted:
    """`LogisticRegression.adapt`, with a penalty that may be traced.

    Args:
        penalty: The price of the weights' squared distance from the `prior`.
        prior: `[classes, features]` weights for the features as they are given. By default zero.
        start: The `head` of a like fit, from which fewer steps are needed. Zeros stand for none.
    """
    valid, support = check_labels(support), support.zero_padding()
    inputs = _features(support.inputs)
    unit = safe_divisor(inputs)
    centre = support.average((inputs / unit).T)
    spread = jnp.sqrt(support.average(jnp.square(inputs / unit - centre).sum(-1)))
    centre, scale = unit * centre, unit * jnp.where(spread > 0, spread, 1)
    features = jnp.where(support.mask[:, None], (inputs - centre) / scale, 0)
    strength = penalty / support.effective_count().clip(min=1)
    mean = jnp.zeros((support.num_classes, features.shape[1] + 1))
    if prior is not None:
        mean = jnp.column_stack([scale * prior, prior @ centre])
    # With this bias an absent class has no probability, and so no gradient.
    mean = mean.at[:, -1].set(mask_logits(mean[:, -1], support.class_mask))

    loss = _mean_loss(support, features)

    def objective(head: Array) -> Array:
        return loss(head) + strength / 2 * jnp.square((head - mean)[:, :-1]).sum()

    start = mean if start is None else jnp.where(start.any(), start, mean)
    return flagged(Fitted(centre, scale, minimised(objective, start, lambda _: TOLERANCE)), valid)


def _mean_loss(support: Examples, features: Array) -> Callable[[Array], Array]:
    """As a function of the head. Many examples of many classes are taken a block at a time."""

    def losses(head: Array, features: Array, targets: Array) -> Array:
        logits = features @ head[:, :-1].T + head[:, -1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    if len(features) <= (size := max(_LOGITS_AT_A_TIME // support.num_classes, 1)):
        return lambda head: support.average(losses(head, features, support.targets))
    shares, count = support.weights() / support.mask.sum().clip(min=1), len(features)

    def in_block(head: Array, first: Array) -> Array:
        start = jnp.minimum(first, count - size)  # The last block overlaps the one before it.
        rows = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        weights = jnp.where(start + jnp.arange(size) >= first, rows(shares), 0)
        return weights @ losses(head, rows(features), rows(support.targets))

    def with_slope(head: Array) -> tuple[Array, Array]:
        def add(total: PyTree, first: Array) -> tuple[PyTree, None]:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(in_block)(head, first)), None

        zeros = jnp.zeros((), head.dtype), jnp.zeros_like(head)
        return jax.lax.scan(add, zeros, jnp.arange(0, count, size))[0]

    # Differentiating the loop itself would keep every block's logits.
    loss = jax.custom_jvp(lambda head: with_slope(head)[0])

    @loss.defjvp
    def _(heads: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
        value, slope = with_slope(*heads)
        return value, jnp.vdot(slope, *changes)

    return loss


def _features(inputs: Array) -> Array:
    return measure_features(None, {}, inputs)[0]
