"""A Gaussian process whose parameters are a pytree: PACOH's prior for one task."""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from metalearn.tasks import Examples, PyTree

NETWORKS = ("mean_network", "kernel_network")
"""The keys of the parameters that are networks. A prior may lack either."""

_KERNEL_FEATURES = 2
_FIRST_VARIANCE = 0.1


def hyperprior_mean(inputs: int, mean_width: int, kernel_width: int) -> PyTree:
    """Parameters that suit standardised inputs and targets, with zeros for the networks."""
    log_variance, features = math.log(_FIRST_VARIANCE), _KERNEL_FEATURES if kernel_width else inputs
    prior = {
        "weights": jnp.zeros(inputs + 1),
        "log_weight_variances": jnp.full(inputs + 1, log_variance).at[:-1].add(-math.log(inputs)),
        "log_lengths": jnp.full(features, math.log(features) / 2),
        "log_rough_length": jnp.zeros(()),
        "log_smooth_variance": jnp.full((), log_variance),
        "log_rough_variance": jnp.full((), log_variance),
        "log_noise_variance": jnp.full((), log_variance),
    }
    shapes = zip(NETWORKS, (mean_width, kernel_width), (1, _KERNEL_FEATURES), strict=True)
    return prior | {name: _layers([inputs, x, x, outputs]) for name, x, outputs in shapes if x}


def mean(prior: PyTree, inputs: Array) -> Array:
    """`[inputs]`: a linear function, plus any network's output."""
    linear = inputs @ prior["weights"][:-1] + prior["weights"][-1]
    if "mean_network" not in prior:
        return linear
    return linear + _network(prior["mean_network"], inputs)[:, 0]


def covariance(prior: PyTree, left: Array, right: Array) -> Array:
    """`[left, right]`, without the noise: a mixed model's, plus a smooth and a rough kernel."""
    variances = jnp.exp(prior["log_weight_variances"])
    linear = (left * variances[:-1]) @ right.T + variances[-1]
    # The differences are taken first, as the rough kernel's root would magnify any cancellation.
    squares = jnp.square(_positions(prior, left)[:, None] - _positions(prior, right)).sum(-1)
    distances = jnp.sqrt(squares.clip(min=1e-30)) / jnp.exp(prior["log_rough_length"])
    smooth = jnp.exp(prior["log_smooth_variance"] - squares / 2)
    return linear + smooth + jnp.exp(prior["log_rough_variance"] - distances)


@jax.default_matmul_precision("highest")
def log_marginal_likelihood(prior: PyTree, examples: Examples) -> Array:
    """ln Z: the log-density of one task's targets. Its padding must be zero."""
    return _log_density(*_with_residuals(prior, examples), examples.mask.sum())


@jax.default_matmul_precision("highest")
def conditioned(prior: PyTree, examples: Examples) -> PyTree:
    """What `predictive` needs of one task. Its padding must be zero."""
    matrix, residuals = _with_residuals(prior, examples)
    whitener = _whitener(matrix) * examples.mask
    return {"prior": prior, "whitener": whitener, "whitened": whitener @ residuals}


@jax.default_matmul_precision("highest")
def predictive(posterior: PyTree, known: Array, inputs: Array) -> tuple[Array, Array]:
    """The mean and the variance of each input's target, given the task's `known` inputs."""
    prior = posterior["prior"]
    explained = covariance(prior, inputs, known) @ posterior["whitener"].T
    own = jax.vmap(lambda row: covariance(prior, row[None], row[None])[0, 0])(inputs)
    left = (own - jnp.square(explained).sum(-1)).clip(min=0)
    return (
        mean(prior, inputs) + explained @ posterior["whitened"],
        left + jnp.exp(prior["log_noise_variance"]),
    )


def _with_residuals(prior: PyTree, examples: Examples) -> tuple[Array, Array]:
    """The targets' covariance and their residuals. Padding is independent, with variance 1."""
    inputs, mask = examples.inputs, examples.mask
    matrix = covariance(prior, inputs, inputs)
    # This keeps the matrix positive definite after rounding, however small the noise is.
    jitter = 100 * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix)
    matrix += jnp.diag(jnp.exp(prior["log_noise_variance"]) + jitter)
    residuals = examples.targets.reshape(len(mask)) - mean(prior, inputs)
    return jnp.where(mask[:, None] & mask, matrix, jnp.eye(len(mask))), residuals * mask


def _whitener(matrix: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)


def _log_density(matrix: Array, residuals: Array, count: Array) -> Array:
    """Its gradient is written out, which is far quicker than differentiating the factorisation."""
    whitener = _whitener(fixed := jax.lax.stop_gradient(matrix))
    precision = whitener.T @ whitener
    solved = precision @ jax.lax.stop_gradient(residuals)
    change = jnp.vdot(jnp.outer(solved, solved) - precision, matrix - fixed) / 2
    fit = solved @ (jax.lax.stop_gradient(residuals) / 2 - residuals)
    return fit + change + jnp.log(jnp.diag(whitener)).sum() - count * math.log(2 * math.pi) / 2


def _positions(prior: PyTree, inputs: Array) -> Array:
    if "kernel_network" in prior:
        inputs = _network(prior["kernel_network"], inputs)
    return inputs / jnp.exp(prior["log_lengths"])


def _layers(sizes: Sequence[int]) -> dict[str, Array]:
    """Each layer's last row is its bias."""
    pairs = enumerate(pairwise(sizes))
    return {f"layer_{number}": jnp.zeros((above + 1, below)) for number, (above, below) in pairs}


def _network(layers: PyTree, values: Array) -> Array:
    for number, name in enumerate(sorted(layers)):
        values = (jnp.tanh(values) if number else values) @ layers[name][:-1] + layers[name][-1]
    return values
