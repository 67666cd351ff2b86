"""Scores a meta-learned state on a new classification task."""

import jax.numpy as jnp
from jax import Array

from metalearn.learners import Learner, PacBayesLearner
from metalearn.tasks import Examples, PyTree, Task


def accuracy(logits: Array, examples: Examples) -> Array:
    """The share of real examples whose class has the largest logit, or NaN if a logit isn't finite.

    Ties count as a random guess among the tied classes, so a head of zeros scores chance.
    """
    winners = logits == logits.max(-1, keepdims=True)
    credit = (winners * examples.memberships()).sum(-1) / winners.sum(-1)
    return examples.average(jnp.where(jnp.isfinite(logits).all(-1), credit, jnp.nan))


def score_task(key: Array, learner: Learner, state: PyTree, task: Task) -> dict[str, Array]:
    """Adapts to one task's support, and gives the `accuracy` on its queries.

    A PAC-Bayes learner also gets the `prior_accuracy` of its prior's mean, before adaptation, and
    the `prior_distance` ‖W − P‖/‖W‖ from the prior's head P to the posterior's W.
    """
    if (query := task.query) is None:
        raise ValueError("Scoring needs a task with queries.")
    adapted = learner.adapt(key, state, task.support)
    scores = {"accuracy": accuracy(learner.predict(adapted, query.inputs), query)}
    if isinstance(learner, PacBayesLearner):
        prior, head = learner.prior(state, task.support), adapted.mean["head"]
        scores["prior_accuracy"] = accuracy(learner.predict(prior, query.inputs), query)
        length = jnp.linalg.norm(head).clip(min=jnp.finfo(head.dtype).tiny)
        scores["prior_distance"] = jnp.linalg.norm(head - prior.mean["head"]) / length
    return scores
