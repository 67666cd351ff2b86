"""Learns a `Metric` on episodes, for the nearest class mean by cosine."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.learners.gradient_based.metric import NEVER, comparing_learner
from metalearn.models import Adapter, Metric
from metalearn.models.network import to_unit_length
from metalearn.tasks import Examples, PyTree, TaskMap

_FIRST_SHARPNESS = 12.0


def metric_learner(
    optimizer: optax.GradientTransformation, *, map_tasks: TaskMap = jax.vmap
) -> GradientLearner:
    """Learns A in x ↦ x + x·A, from zero, by the cross-entropy of each episode's queries.

    A class's logit is a learned sharpness times the cosine to its mean. `learned_metric` takes the
    map from the state. It soon overfits the training classes, so stop it on validation classes, as
    `evaluation.choose_metric` does.

    Args:
        optimizer: Moves A and the sharpness. Adam at 3e-4 suits unit-length features.
        map_tasks: Maps across tasks.
    """
    return comparing_learner(_Sharpened(), optimizer, cosines_to_means, False, map_tasks)


def learned_metric(state: PyTree) -> Metric:
    """The map in a state of `metric_learner`."""
    change = state.weights["trunk"]["adapter"]["change"]
    return Metric(jnp.eye(len(change), dtype=change.dtype) + change)


def cosines_to_means(support: Examples, features: Array) -> Array:
    """[features, classes], times each feature's length."""
    cosines = features @ to_unit_length(support.class_means(support.inputs)).T
    return jnp.where(support.memberships().any(0), cosines, NEVER)


class _Sharpened(nn.Module):
    @nn.compact
    def __call__(self, features: Array) -> Array:
        log_sharpness = self.param("log_sharpness", lambda key: jnp.log(_FIRST_SHARPNESS))
        return jnp.exp(log_sharpness) * Adapter(name="adapter")(features)
