"""The 0-1 error of the Gibbs classifier, which draws fresh weights for each input."""

import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds import gibbs_error_linear_head
from metalearn.bounds.numerics import root
from metalearn.evaluation.predicting import predict_each
from metalearn.learners import PacBayesLearner
from metalearn.models.network import Model, fixed_features, linear_head, zero_one_loss
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, Gaussian, mask_logits

_BLOCK = 32
_EXAMPLES_PER_DRAW = 4
RIVALS = 11
"""A certificate integrates over this many classes besides the label, and bounds the rest."""


def head_errors(
    posterior: Gaussian, features: Array, targets: Array, *, nodes: int | None, rivals: int | None
) -> Array:
    """Each example's `bounds.gibbs_error_linear_head`, over the head's weights."""
    means = mask_logits(linear_head(posterior.mean["head"], features), posterior.class_mask)
    stds = root(linear_head(jnp.square(posterior.std["head"]), jnp.square(features)))

    def error(example: tuple[Array, Array, Array]) -> Array:
        mean, std, label = example
        return gibbs_error_linear_head(
            mean_logits=mean, logit_std=std, label=label, nodes=nodes, rivals=rivals
        )

    examples = means, stds, targets
    # The exact rule's memory grows with the square of the number of classes.
    return jax.vmap(error)(examples) if nodes else jax.lax.map(error, examples)


def drawn_features(key: Array, model: Model, posterior: Gaussian, inputs: Array) -> Array:
    """Features under one draw of the trunk's weights, and the posterior's fixed statistics."""
    return fixed_features(model, posterior.sample(key)["trunk"], posterior.statistics, inputs)


def gibbs_error(
    key: Array, learner: PacBayesLearner, posterior: Gaussian, examples: Examples
) -> Array:
    """The class-balanced error of weights drawn from a posterior. It is not a certificate.

    The head is integrated out. A random trunk is drawn afresh for every 32 examples, which makes
    the result an unbiased estimate.
    """
    examples = examples.zero_padding()
    rows = examples.replace(inputs=jnp.arange(len(examples.mask)))
    return gibbs_error_of_rows(key, learner, posterior, rows, examples.inputs)


def gibbs_error_of_rows(
    key: Array, learner: PacBayesLearner, posterior: Gaussian, rows: Examples, inputs: Array
) -> Array:
    """The same, for examples that hold row numbers of `inputs`. It copies one block at a time."""
    count = len(rows.mask)
    blocks = jnp.asarray(whole_blocks(count, _BLOCK))

    def block_errors(key_and_places: tuple[Array, Array]) -> Array:
        key, places = key_and_places
        block = rows.take(places)
        features = drawn_features(key, learner.model, posterior, inputs[block.inputs])
        return head_errors(posterior, features, block.targets, nodes=32, rivals=None)

    errors = jax.lax.map(block_errors, (jax.random.split(key, len(blocks)), blocks))
    return rows.replace(balanced=True).average(errors.ravel()[:count])


def drawn_error(
    key: Array, learner: PacBayesLearner, posterior: Gaussian, examples: Examples
) -> Array:
    """One draw in [0, 1] whose expectation is the Gibbs error on the real examples.

    It scores only a few of them: the Monte-Carlo correction counts draws, and not examples.
    """
    weight_key, row_key = jax.random.split(key)
    drawn = posterior.replace(mean=posterior.sample(weight_key))
    return mean_weights_error(learner, drawn, examples.subsample(row_key, _EXAMPLES_PER_DRAW))


def mean_weights_error(learner: PacBayesLearner, gaussian: Gaussian, examples: Examples) -> Array:
    """The share of real examples that the mean weights get wrong."""
    logits = predict_each(learner, gaussian, examples.inputs)
    return examples.average(zero_one_loss(logits, examples.targets))
