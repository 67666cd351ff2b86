"""Implicit MAML."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.learners.validity import require
from metalearn.meshes import recomputed
from metalearn.models.network import Model
from metalearn.tasks import PyTree

_TRUST_RADIUS = 2.0
"""The longest solution, relative to its target. A convex loss never needs more than 1."""


def imaml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float = 2.0,
    inner: InnerLoop | None = None,
    solver_steps: int = 5,
    **options: Any,
) -> GradientLearner:
    """Implicit MAML: differentiates the optimum of each task, and not the steps that reach it.

    Each task minimises loss(W) + (λ/2)·‖W − U‖² on its support. With H the loss's Hessian there,

        the gradient for U is (I + H/λ)⁻¹·∇loss(W, queries)

    Its memory doesn't grow with the steps.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head.
        optimizer: The Optax optimiser that moves U.
        strength: λ, how hard a task is pulled toward U.
        inner: The gradient descent that does the minimising. By default 16 steps of 0.1.
        solver_steps: The steps of conjugate gradients that apply the inverse. A network's loss can
            make I + H/λ indefinite or nearly singular, so they stop at negative curvature, and
            before the gradient grows to twice the length of the first-order one.
        **options: `loss`, `head_bias`, `transductive` and `map_tasks`, as for `maml`.
    """
    require(strength > 0, f"strength must be positive, not {strength}.")

    def update(fit: Any, score: Any, weights: PyTree, problem: InnerProblem) -> PyTree:
        optimum = fit(weights, problem)
        value, slope = jax.value_and_grad(score)(optimum)
        # H is symmetric, so reverse mode multiplies by it. `Conv4` has no forward mode.
        _, times_hessian = jax.vjp(recomputed(jax.grad(problem.loss)), optimum)
        gradient = _conjugate_gradients(
            lambda x: optax.tree.add_scale(x, 1 / strength, *times_hessian(x)), slope, solver_steps
        )
        return optax.tree.scale(-1, gradient), value

    loop = replace(inner or InnerLoop(steps=16), pull=strength)
    if loop.optimizer is None and loop.clip_norm is None:
        require(loop.step_size * strength < 2, "The steps diverge unless step_size·strength < 2.")
    return gradient_learner(model, optimizer, loop, update=update, **options)


def _conjugate_gradients(multiply: Any, target: PyTree, steps: int) -> PyTree:
    """Solves multiply(x) = target. JAX's own has no trust region, and diverges on a network."""
    add, dot = optax.tree.add_scale, optax.tree.vdot
    limit = _TRUST_RADIUS**2 * dot(target, target)

    def ratio(above: Array, below: Array) -> Array:
        return jnp.where(below > 1e-30, above / jnp.where(below > 1e-30, below, 1), 0)

    def step(carry: PyTree, _: None) -> tuple[PyTree, None]:
        solution, residual, direction = carry
        moved, before = multiply(direction), dot(residual, residual)
        size = ratio(before, dot(direction, moved))
        longer = add(solution, size, direction)
        size = jnp.where(dot(longer, longer) <= limit, size, 0)
        residual = add(residual, -size, moved)
        turned = add(residual, ratio(dot(residual, residual), before), direction)
        turned = optax.tree.scale(jnp.where(size > 0, 1, 0), turned)  # No later step moves.
        return (add(solution, size, direction), residual, turned), None

    start = optax.tree.zeros_like(target), target, target
    (solution, _, _), _ = jax.lax.scan(step, start, length=steps)
    # If it could take no step, the first-order gradient is the best that is known.
    return optax.tree.where(dot(solution, solution) > 0, solution, target)
