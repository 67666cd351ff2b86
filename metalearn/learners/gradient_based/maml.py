"""Model-agnostic meta-learning, of second and of first order."""

from dataclasses import replace

import jax
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import BaseLearner, FineTuning
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, through_adaptation
from metalearn.learners.gradient_based.outer_rules import PlainRule
from metalearn.learners.interface import Loss
from metalearn.models.network import Model
from metalearn.tasks import Examples, PyTree, TaskMap


def maml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Learns the starting weights from which a few gradient steps do best (Finn et al., 2017).

    Tasks with a query are scored on it. Tasks without one are joint sets, scored on their support.

    Args:
        model: The Flax trunk. None learns a linear head on the inputs.
        optimizer: Moves the starting weights.
        inner: How one task is learned.
        loss: The loss of each example.
        head_bias: Whether the head has a bias.
        transductive: Whether queries are normalised by their own statistics, not the support's.
        map_tasks: Maps across tasks.
    """
    base = FineTuning(
        model=model,
        inner=inner or InnerLoop(),
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
    )
    return GradientLearner(
        base=base, update=through_adaptation, outer=PlainRule(optimizer), map_tasks=map_tasks
    )


def fomaml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """First-order MAML: the gradient is taken at the adapted weights.

    Its memory doesn't grow with the inner steps. The arguments are those of `maml`.
    """
    learner = maml(
        model,
        optimizer,
        inner=inner,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
    return replace(learner, update=_at_adapted_weights)


def _at_adapted_weights(
    base: BaseLearner, key: Array, weights: PyTree, support: Examples, scored: Examples
) -> tuple[PyTree, Array]:
    loss = jax.value_and_grad(lambda adapted: base.score(base.freeze(adapted, support), scored))
    value, gradient = loss(base.fit(key, weights, support, training=True))
    return optax.tree.scale(-1, gradient), value
