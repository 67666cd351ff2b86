"""The 0-1 error of the Gibbs classifier, which draws fresh weights for each input."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from metalearn.bounds import gibbs_error_linear_head
from metalearn.bounds.numerics import root
from metalearn.learners import PacBayesLearner
from metalearn.models.network import fixed_features, linear_head
from metalearn.tasks import Examples, Gaussian

_BLOCK = 32
_EXAMPLES_PER_DRAW = 4


def head_errors(
    posterior: Gaussian, features: Array, targets: Array, *, nodes: int | None
) -> Array:
    """Each example's chance of an error over the head's weights. `nodes` None is exact."""
    means = linear_head(posterior.mean["head"], features)
    stds = root(linear_head(jnp.square(posterior.std["head"]), jnp.square(features)))

    def error(example: tuple[Array, Array, Array]) -> Array:
        mean, std, label = example
        return gibbs_error_linear_head(mean_logits=mean, logit_std=std, label=label, nodes=nodes)

    examples = means, stds, targets
    # The exact rule's memory grows with the square of the number of classes.
    return jax.vmap(error)(examples) if nodes else jax.lax.map(error, examples)


def drawn_features(
    key: Array, model: nn.Module | None, posterior: Gaussian, inputs: Array
) -> Array:
    """Features under one draw of the trunk's weights, and the posterior's fixed statistics."""
    return fixed_features(model, posterior.sample(key)["trunk"], posterior.statistics, inputs)


def gibbs_error(
    key: Array, learner: PacBayesLearner, posterior: Gaussian, examples: Examples
) -> Array:
    """The class-balanced Gibbs error on some examples: a measurement, and not a certificate.

    The head is integrated out. A random trunk is drawn afresh for every 32 examples, which makes
    the result an unbiased estimate.
    """
    count, examples = len(examples.mask), examples.zero_padding()
    blocks = jnp.arange(count + -count % _BLOCK).clip(max=count - 1).reshape(-1, _BLOCK)

    def block_errors(key_and_rows: tuple[Array, Array]) -> Array:
        key, rows = key_and_rows
        block = examples.take(rows)
        features = drawn_features(key, learner.model, posterior, block.inputs)
        return head_errors(posterior, features, block.targets, nodes=32)

    errors = jax.lax.map(block_errors, (jax.random.split(key, len(blocks)), blocks))
    present = examples.memberships().any(0)
    return examples.class_means(errors.reshape(-1, 1)[:count]).sum() / present.sum()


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
    """The share of real examples that the mean weights get wrong. NaN logits are wrong."""
    logits = learner.predict(gaussian, examples.inputs)
    return examples.average((logits.argmax(-1) != examples.targets) | jnp.isnan(logits).any(-1))
