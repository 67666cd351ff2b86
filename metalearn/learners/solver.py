"""The minimum of a linear head's penalised loss: by L-BFGS or, for squared error, exactly."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.numpy.linalg import norm
from jax.scipy.sparse.linalg import cg

from metalearn.meshes import replicated
from metalearn.tasks import Examples, PyTree

MOST_STEPS = 200
_SHRINK, _LEAST_RATE = 0.3, 1e-6


class _Iterate(NamedTuple):
    weights: Array
    value: Array
    slope: Array
    history: PyTree
    steps: Array


def minimised(
    objective: Callable[[Array], Array],
    start: Array,
    tolerance: Callable[[Array], Array | float],
    memory: int = 10,
    steps: int = MOST_STEPS,
) -> Array:
    """Where L-BFGS brings the gradient's length to `tolerance(point)`, in so many `steps` at most.

    Its derivative in what `objective` closes over is the exact minimum's, and keeps no iterate.
    """
    lbfgs, value_and_slope = optax.scale_by_lbfgs(memory), jax.value_and_grad(objective)

    # Optax's own line search fails under `vmap` on a mesh with explicit axes.
    def improve(now: _Iterate) -> _Iterate:
        direction, history = lbfgs.update(now.slope, now.history, now.weights)
        fall = jnp.sum(now.slope * direction)
        # An objective's constants can hide a good step in rounding, so it may rise by a little.
        ceiling = now.value + 1e-6 * jnp.abs(now.value)

        def is_too_long(trial: PyTree) -> Array:
            rate, value, _ = trial
            return (rate > _LEAST_RATE) & ~(value <= ceiling - 1e-4 * rate * fall)

        def shortened(trial: PyTree) -> PyTree:
            rate = _SHRINK * trial[0]
            return rate, *value_and_slope(now.weights - rate * direction)

        untried = *replicated(jnp.array([1 / _SHRINK, jnp.inf], now.value.dtype)), now.slope
        rate, value, slope = jax.lax.while_loop(is_too_long, shortened, untried)
        return _Iterate(now.weights - rate * direction, value, slope, history, now.steps + 1)

    def is_unfinished(now: _Iterate) -> Array:
        return (norm(now.slope) > tolerance(now.weights)) & (now.steps < steps)

    def solve(_: PyTree, start: Array) -> Array:
        history, done = replicated((lbfgs.init(start), jnp.zeros((), int)))
        first = _Iterate(start, *value_and_slope(start), history, done)
        return jax.lax.while_loop(is_unfinished, improve, first).weights

    solve_linear = partial(jax.lax.custom_linear_solve, solve=_inverse, symmetric=True)
    return jax.lax.custom_root(jax.grad(objective), start, solve, solve_linear)


def _inverse(hessian: Callable[[Array], Array], slope: Array) -> Array:
    # A free bias has no curvature along a shift of all classes, so the Hessian is damped.
    return cg(lambda x: hessian(x) + 1e-7 * x, slope, maxiter=MOST_STEPS)[0]


@jax.default_matmul_precision("highest")
def ridge_head(features: Array, targets: Array, support: Examples, penalty: Array | float) -> Array:
    """The `[outputs, features + 1]` head w that minimises mean ‖w·x − y‖² + penalty·‖w‖².

    Args:
        features: `[examples, features]`. Each x is one of these and then a constant 1.
        targets: `[examples, outputs]`.
        support: The examples, for their weights and their padding.
        penalty: Above zero.
    """
    roots = jnp.sqrt(support.weights() / support.mask.sum().clip(min=1))[:, None]
    design, targets = roots * jnp.column_stack([features, jnp.ones(len(features))]), roots * targets
    rows, columns = design.shape
    if rows < columns:  # Either linear system gives it, so solve the smaller.
        return jnp.linalg.solve(design @ design.T + penalty * jnp.eye(rows), targets).T @ design
    return jnp.linalg.solve(design.T @ design + penalty * jnp.eye(columns), design.T @ targets).T
