"""The best posterior of a linear head on fixed features. Nothing here is random."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.numpy.linalg import norm

from metalearn.bounds.numerics import root
from metalearn.learners.interface import Loss, mean_loss
from metalearn.learners.solver import MOST_STEPS, minimised
from metalearn.models.network import fixed_features, linear_head
from metalearn.tasks import Examples, Gaussian

_TOLERANCE = 0.01
"""The most that a posterior may be off, as a share of its distance from the prior."""


@jax.default_matmul_precision("highest")
def solve_head(
    objective: Callable[[Gaussian, Array], Array],
    loss_of: Callable[[Gaussian], Array],
    prior: Gaussian,
    *,
    learn_variances: bool = False,
    steps: int = MOST_STEPS,
) -> Gaussian:
    """The posterior that minimises `objective(posterior, loss_of(posterior))`."""
    mean, std = prior.mean["head"], prior.std["head"]

    def posterior(move: Array) -> Gaussian:
        if not learn_variances:
            return prior.replace(mean=prior.mean | {"head": mean + move[0]})
        # In the prior's units, the KL has about the same curvature in every direction.
        return prior.replace(
            mean=prior.mean | {"head": mean + std * move[0]},
            std=prior.std | {"head": std * jnp.exp(move[1])},
        )

    def value(move: Array) -> Array:
        return objective(found := posterior(move), loss_of(found))

    start = jnp.zeros((1 + learn_variances, *mean.shape), mean.dtype)
    # The minimum is no further away than the gradient's length over the penalty's curvature.
    slope = jax.grad(value)(start)
    pull = jax.grad(lambda move: objective(posterior(move), jnp.ones(())))(slope / norm(slope))
    curvature = jax.lax.stop_gradient(norm(pull))
    move = minimised(value, start, lambda x: curvature * (_TOLERANCE * norm(x) + 1e-4), 5, steps)
    return posterior(move)


def expected_loss(loss: Loss, examples: Examples, nodes: int, posterior: Gaussian) -> Array:
    """The examples' mean loss under a posterior over heads, by quadrature with so many `nodes`."""
    if loss is optax.softmax_cross_entropy_with_integer_labels:
        loss = _cross_entropy
    features = fixed_features(None, {}, {}, examples.inputs)
    logits = linear_head(posterior.mean["head"], features)
    spreads = root(linear_head(jnp.square(posterior.std["head"]), jnp.square(features)))
    rule = _quadrature(examples.num_classes, nodes)
    points, weights = (jnp.asarray(x, logits.dtype) for x in rule)
    outputs = logits[..., None] + spreads[..., None] * points
    return jax.vmap(lambda each: mean_loss(loss, each, examples), -1)(outputs) @ weights


def _cross_entropy(logits: Array, targets: Array) -> Array:
    """Optax's, without the scatter that makes its gradient slow."""
    own = (jax.nn.one_hot(targets, logits.shape[-1]) * logits).sum(-1)
    return jax.nn.logsumexp(logits, -1) - own


def _quadrature(outputs: int, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, points] of uncorrelated Gauss-Hermite nodes, and each point's weight."""
    from scipy.linalg import hadamard

    signs = hadamard(2 ** (outputs - 1).bit_length())[:outputs]
    radii, weights = np.polynomial.hermite_e.hermegauss(nodes)
    weights = np.tile(weights, signs.shape[1])
    return np.kron(signs, radii), weights / weights.sum()
