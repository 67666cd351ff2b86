"""Prototypical Networks and Matching Networks: a trunk in whose space comparing is enough."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import Comparison, MetricLearner
from metalearn.learners.gradient_based.learner import GradientLearner, through_adaptation
from metalearn.learners.gradient_based.outer_rules import PlainRule
from metalearn.models.network import Model, to_unit_length
from metalearn.tasks import Examples, TaskMap

NEVER = -1e9
"""The logit of what can't happen. Minus infinity would give NaN gradients."""


def proto(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """A class's logit is minus the squared distance to its mean feature (Snell et al., 2017).

    It serves any number of ways. See `maml` for the arguments.
    """
    return comparing_learner(model, optimizer, _nearest_prototype, transductive, map_tasks)


def matching(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    sharpness: float = 10.0,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """A class's probability is the attention that its examples get (Vinyals et al., 2016).

    Attention is the softmax of `sharpness` times the cosine, with no full-context embedding. It
    serves any number of ways. See `maml` for the other arguments.
    """
    return comparing_learner(
        model, optimizer, partial(_attention, sharpness=sharpness), transductive, map_tasks
    )


def comparing_learner(
    model: Model,
    optimizer: optax.GradientTransformation,
    compare: Comparison,
    transductive: bool,
    map_tasks: TaskMap,
) -> GradientLearner:
    """Learns a trunk in whose space `compare` gives the logits."""
    loss = optax.softmax_cross_entropy_with_integer_labels
    base = MetricLearner(model=model, compare=compare, loss=loss, transductive=transductive)
    return GradientLearner(
        base=base, update=through_adaptation, outer=PlainRule(optimizer), map_tasks=map_tasks
    )


def _nearest_prototype(support: Examples, features: Array) -> Array:
    sq_distances = jnp.square(features[:, None] - support.class_means(support.inputs)).sum(-1)
    return jnp.where(support.memberships().any(0), -sq_distances, NEVER)


def _attention(support: Examples, features: Array, *, sharpness: float) -> Array:
    scores = sharpness * to_unit_length(features) @ to_unit_length(support.inputs).T
    if support.balanced:
        scores += jnp.log(jnp.where(support.mask, support.weights(), 1))
    return jax.nn.logsumexp(jnp.where(support.memberships().T > 0, scores[:, None], NEVER), axis=-1)
