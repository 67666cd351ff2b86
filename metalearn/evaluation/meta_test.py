"""Scores a meta-learned state on a new task."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners import Learner
from metalearn.learners.interface import mean_loss
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.models.decisions import zero_one_loss
from metalearn.tasks import Examples, Gaussian, PyTree, Task, mask_logits


def accuracy(logits: Array, examples: Examples) -> Array:
    """The share of real examples that are classified rightly, or NaN if a logit isn't finite.

    Args:
        logits: `[examples, classes]`, as from a learner's `predict`.
        examples: Gives the targets and the mask. If it is `balanced`, each class counts equally.
    """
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

    Args:
        key: Seeds the adaptation.
        learner: Any learner.
        state: Its meta-learned state.
        task: One task with queries, and no batch axis.
    """
    if (query := task.query) is None:
        raise ValueError("Scoring needs a task with queries.")
    adapted = learner.adapt(key, state, task.support)
    is_regression = jnp.issubdtype(query.targets.dtype, jnp.floating) and query.targets.ndim == 2
    name, measure = ("mse", _squared_error) if is_regression else ("accuracy", accuracy)
    outputs = mask_logits(learner.predict(adapted, query.inputs), task.support.class_mask)
    scores = {name: measure(outputs, query)}
    if (pac_bayes := pac_bayes_of(learner, state)) and isinstance(adapted, Gaussian):
        prior, head = pac_bayes.prior(state, task.support), adapted.mean["head"]
        scores[f"prior_{name}"] = measure(learner.predict(prior, query.inputs), query)
        length = jnp.linalg.norm(head).clip(min=jnp.finfo(head.dtype).tiny)
        scores["prior_distance"] = jnp.linalg.norm(head - prior.mean["head"]) / length
        if jnp.issubdtype(query.targets.dtype, jnp.integer):
            scores["clipped_loss"] = clipped_loss(outputs, query)
    return scores


def _squared_error(outputs: Array, examples: Examples) -> Array:
    return mean_loss(optax.squared_error, outputs, examples)
