"""A learner's predictions on a new task, and their scores."""

import inspect

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners import Learner
from metalearn.learners.interface import mean_loss
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.models.network import zero_one_loss
from metalearn.tasks import Examples, Gaussian, PyTree, Task, mask_logits

_LEAST_SPREAD = 1e-6


def predict_each(learner: Learner, adapted: PyTree, inputs: Array) -> Array:
    """`learner.predict`, on one input at a time so that no answer depends on another input."""
    if is_transductive(learner):
        return learner.predict(adapted, inputs)
    return jax.vmap(lambda row: learner.predict(adapted, row[None])[0])(inputs)


def predict_examples(learner: Learner, adapted: PyTree, examples: Examples) -> Array:
    """`learner.predict`, with padding kept out of the statistics of a transductive learner."""
    if is_transductive(learner) and "mask" in inspect.signature(learner.predict).parameters:
        return learner.predict(adapted, examples.zero_padding().inputs, mask=examples.mask)  # type: ignore[call-arg]
    return learner.predict(adapted, examples.inputs)


def with_spread(learner: Learner, adapted: PyTree, inputs: Array, outputs: Array) -> Array:
    """The outputs and then, for one target and a learner with `predict_spread`, their spreads."""
    predict_spread = getattr(learner, "predict_spread", None)
    if predict_spread is None or outputs.shape[1:] != (1,):
        return outputs
    spreads = jax.vmap(lambda row: predict_spread(adapted, row[None])[0])(inputs)
    return jnp.column_stack([outputs, spreads.clip(min=_LEAST_SPREAD)])


def is_transductive(learner: Learner) -> bool:
    """Whether a learner says that its prediction for one input depends on the others."""
    layers = learner, getattr(learner, "base", None), pac_bayes_of(learner)
    return any(getattr(layer, "transductive", False) for layer in layers)


def accuracy(logits: Array, examples: Examples) -> Array:
    """The `examples.average` of being classified rightly, or NaN if a logit isn't finite."""
    is_right = 1 - zero_one_loss(logits, examples.targets)
    return examples.average(jnp.where(jnp.isfinite(logits).all(-1), is_right, jnp.nan))


def clipped_loss(logits: Array, examples: Examples) -> Array:
    """The mean of the cross-entropy capped at 1: Appendix E of *Localized Meta-Learning*."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, examples.targets)
    return examples.average(losses.clip(max=1))


@jax.default_matmul_precision("highest")
def score_task(key: Array, learner: Learner, state: PyTree, task: Task) -> dict[str, Array]:
    """Adapts to one task's support, and gives the `accuracy` on its queries.

    A PAC-Bayes learner also gets the `prior_accuracy` of its prior's mean, before adaptation, and
    the `prior_distance` ‖W − P‖/‖W‖ from the prior's head P to the posterior's W. It gets the
    `clipped_loss` too: the cross-entropy, capped at 1. Real targets get the mean squared error, as
    `mse` and `prior_mse`, in place of the accuracies and that loss.
    """
    if (query := task.query) is None:
        raise ValueError("Scoring needs a task with queries.")
    adapted = learner.adapt(key, state, task.support)
    is_regression = jnp.issubdtype(query.targets.dtype, jnp.floating) and query.targets.ndim == 2
    name, measure = ("mse", _squared_error) if is_regression else ("accuracy", accuracy)
    outputs = mask_logits(predict_examples(learner, adapted, query), task.support.class_mask)
    scores = {name: measure(outputs, query)}
    if (pac_bayes := pac_bayes_of(learner, state)) and isinstance(adapted, Gaussian):
        prior, head = pac_bayes.prior(state, task.support), adapted.mean["head"]
        scores[f"prior_{name}"] = measure(predict_examples(learner, prior, query), query)
        length = jnp.linalg.norm(head).clip(min=jnp.finfo(head.dtype).tiny)
        scores["prior_distance"] = jnp.linalg.norm(head - prior.mean["head"]) / length
        if jnp.issubdtype(query.targets.dtype, jnp.integer):
            scores["clipped_loss"] = clipped_loss(outputs, query)
    return scores


def _squared_error(outputs: Array, examples: Examples) -> Array:
    return mean_loss(optax.squared_error, outputs, examples)
