"""Predicts as a guarantee needs: with no answer depending on another input."""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.learners import Learner
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.tasks import PyTree

_LEAST_SPREAD = 1e-6


def predict_each(learner: Learner, adapted: PyTree, inputs: Array) -> Array:
    """`learner.predict`, on one input at a time so that no answer depends on another input."""
    if is_transductive(learner):
        return learner.predict(adapted, inputs)
    return jax.vmap(lambda row: learner.predict(adapted, row[None])[0])(inputs)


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
