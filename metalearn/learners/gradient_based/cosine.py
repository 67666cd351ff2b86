"""Learns a `Metric` on episodes, for the nearest class mean by cosine."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.comparing import comparing_learner
from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.models import Adapter, Metric
from metalearn.models.network import to_unit_length
from metalearn.tasks import Examples, PyTree, TaskMap, mask_logits

_FIRST_SHARPNESS = 12.0


def metric_learner(
    optimizer: optax.GradientTransformation, *, map_tasks: TaskMap = jax.vmap
) -> GradientLearner:
    """Learns a linear map of frozen features, for the nearest class mean by cosine.

        f(x) = x + x·A, at unit length
        logitₖ(x) = s·cos(f(x), the mean of f over class k's support)

    It learns A from zero, and the sharpness s, by the cross-entropy of each task's queries.
    `learned_metric` takes the map from the state. It soon overfits the training classes, so stop it
    on validation classes, as `evaluation.choose_metric` does.

    Args:
        optimizer: The Optax optimiser that moves A and s. Adam at 3e-4 suits unit-length features.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner with `init`, `step`, `adapt` and `predict`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.learners.metric_learner(optax.adam(3e-4))
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> metalearn.learners.learned_metric(state).matrix.tolist()  # It starts as the identity.
        [[1.0, 0.0], [0.0, 1.0]]
    """
    return comparing_learner(_Sharpened(), optimizer, cosines_to_means, False, map_tasks)


def learned_metric(state: PyTree) -> Metric:
    """The map of features that a `metric_learner` has learned.

    Args:
        state: That learner's state.
    """
    change = state.weights["trunk"]["adapter"]["change"]
    return Metric(jnp.eye(len(change), dtype=change.dtype) + change)


def cosines_to_means(support: Examples, features: Array) -> Array:
    """[features, classes], times each feature's length."""
    cosines = features @ to_unit_length(support.class_means(support.inputs)).T
    return mask_logits(cosines, support.memberships().any(0))


class _Sharpened(nn.Module):
    @nn.compact
    def __call__(self, features: Array) -> Array:
        log_sharpness = self.param("log_sharpness", lambda key: jnp.log(_FIRST_SHARPNESS))
        return jnp.exp(log_sharpness) * Adapter(name="adapter")(features)
