"""Metric methods: they learn a space in which comparing a query with the support is enough."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import Comparison, MetricLearner
from metalearn.learners.gradient_based.learner import GradientLearner, PlainRule, through_adaptation
from metalearn.models import Adapter, Metric
from metalearn.models.network import Model, to_unit_length
from metalearn.tasks import Examples, PyTree, TaskMap, mask_logits

_FIRST_SHARPNESS = 12.0


def proto(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Prototypical Networks: learns features in which a query is nearest to its class's mean.

        logitₖ(x) = −‖f(x) − the mean of f over class k's support‖²

    Training minimises the cross-entropy of each task's queries. A new task changes no weight:
    `adapt` keeps its support's features, and `predict` applies the formula. So it serves any number
    of classes. This is the method of Snell et al. (2017).

    The other arguments are those of `maml`.

    Args:
        model: The Flax trunk f that is learned. It needs parameters: on frozen features, give
            `models.Adapter()`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.proto(metalearn.models.Adapter(), optax.adam(0.01))
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> learner.predict(adapted, inputs).argmax(-1).tolist()
        [0, 1]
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
    """Matching Networks: learns features in which a query attends to its own class's examples.

        attentionⱼ(x) = softmax over the support of sharpness·cos(f(x), f(xⱼ))
        P(class k | x) = the sum of attentionⱼ(x) over class k's examples

    Training minimises the cross-entropy of each task's queries. A new task changes no weight:
    `adapt` keeps its support's features, and `predict` applies the formula. So it serves any number
    of classes. This is the method of Vinyals et al. (2016), with no full-context embedding.

    The other arguments are those of `proto`.

    Args:
        sharpness: Multiplies the cosines. A larger one puts more attention on the nearest example.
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
    return mask_logits(-sq_distances, support.memberships().any(0))


def _attention(support: Examples, features: Array, *, sharpness: float) -> Array:
    scores = sharpness * to_unit_length(features) @ to_unit_length(support.inputs).T
    if support.balanced:
        scores += jnp.log(jnp.where(support.mask, support.weights(), 1))
    return jax.nn.logsumexp(mask_logits(scores[:, None], support.memberships().T > 0), axis=-1)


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
    return comparing_learner(
        _Sharpened(), optimizer, cosines_to_means, transductive=False, map_tasks=map_tasks
    )


def learned_metric(state: PyTree) -> Metric:
    """The map of features in a `metric_learner`'s state."""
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
