"""Gradient descent within one task."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.bounds.divergences import sq_distance
from metalearn.learners.optimizers import clip_to_norm, descend
from metalearn.tasks import PyTree, standard_normal_like

_MOST_UNROLLED = 5
"""Each unrolled step adds to the time of compiling."""


@dataclass(frozen=True, kw_only=True)
class InnerLoop:
    """Gradient descent within one task, for MAML and its relatives.

        W ← project(W − η·clip(∇loss) + N(0, ρ²I))

    The command line has other defaults: on a frozen trunk, MAML takes one step of size 30.

    Attributes:
        step_size: η, the size of each step.
        steps: The number of steps within a training task.
        test_steps: The number within a new task, in `adapt`. By default `steps`.
        optimizer: An Optax optimiser to take the place of plain SGD. It sees clip(∇loss) less the
            noise over η. Where it has no derivative, as `optax.adam` at a zero gradient, that
            counts as zero.
        project: Applied to the weights after each step, such as `optax.projections` gives.
        remat: Whether second-order gradients recompute each step instead of storing it.
        pull: λ, in a penalty (λ/2)·‖W − U‖² toward the starting weights U.
        clip_norm: The longest that a gradient may be.
        noise_std: ρ, the standard deviation of the noise on each step. With `clip_norm`, it bounds
            what W reveals of the support, which a bound for joint sets needs.
        learn_step_sizes: Whether each weight's gradient is multiplied by a factor of its own, which
            starts at 1 and is meta-learned, as in Meta-SGD. They come before any clipping. Only
            second-order MAML can learn them, and keeps them in `weights["step_factors"]`.
    """

    step_size: float = 0.1
    steps: int = 5
    test_steps: int | None = None
    optimizer: optax.GradientTransformation | None = None
    project: Callable[[PyTree], PyTree] | None = None
    remat: bool = False
    pull: float = 0.0
    clip_norm: float | None = None
    noise_std: float = 0.0
    learn_step_sizes: bool = False

    def __post_init__(self) -> None:
        if min(self.steps, self.num_steps(training=False), self.pull, self.noise_std) < 0:
            raise ValueError("An inner loop's steps, pull and noise_std can't be negative.")
        if not (self.step_size > 0 and (self.clip_norm is None or self.clip_norm > 0)):
            raise ValueError("An inner loop's step_size and clip_norm must be positive.")

    def num_steps(self, *, training: bool) -> int:
        """The number of steps within one task.

        Args:
            training: True for a training task, and False for a new one.
        """
        return self.steps if training or self.test_steps is None else self.test_steps

    def run(
        self,
        key: Array,
        loss: Callable[..., Array],
        start: PyTree,
        *,
        training: bool,
        loss_key: Array | None = None,
        factors: PyTree = None,
    ) -> PyTree:
        """The weights after descending `loss` from `start`. They are differentiable in `start`.

        Args:
            key: Seeds the noise.
            loss: From weights to a scalar.
            start: The first weights, as any pytree.
            training: True takes `steps` steps, and False `test_steps`.
            loss_key: If it is given, `loss` takes a second argument: a new key at each step.
            factors: What each weight's gradient is multiplied by, in the form of `start`.
        """
        optimizer = self.optimizer or optax.sgd(self.step_size)

        def penalised(weights: PyTree, number: Array) -> Array:
            keys = () if loss_key is None else (jax.random.fold_in(loss_key, number),)
            return loss(weights, *keys) + (
                self.pull / 2 * sq_distance(weights, start) if self.pull else 0
            )

        def update(carry: PyTree, _: None) -> tuple[PyTree, None]:
            number, weights, moments = carry
            gradient = jax.grad(penalised)(weights, number)
            gradient = gradient if factors is None else optax.tree.mul(factors, gradient)
            gradient = clip_to_norm(gradient, self.clip_norm)
            if self.noise_std:
                noise = standard_normal_like(jax.random.fold_in(key, number), weights)
                gradient = optax.tree.add_scale(gradient, -self.noise_std / self.step_size, noise)
            if self.optimizer is not None:
                gradient = jax.tree.map(_guarded_at_zero, gradient)
            weights, moments = descend(optimizer, gradient, weights, moments)
            return (number + 1, self.project(weights) if self.project else weights, moments), None

        body = jax.checkpoint(update, prevent_cse=False) if self.remat else update
        carry = jnp.int32(0), start, optimizer.init(start)
        steps = self.num_steps(training=training)
        # Through a loop, a gradient copies every step's activations. Unrolled, it needn't.
        unroll = training and not self.remat and 1 < steps <= _MOST_UNROLLED
        (_, weights, _), _ = jax.lax.scan(body, carry, length=steps, unroll=unroll)
        return weights


@jax.custom_vjp
def _guarded_at_zero(gradient: Array) -> Array:
    """The identity. Adaptive optimisers take √(gradient²), whose derivative at zero is NaN."""
    return gradient


_guarded_at_zero.defvjp(
    lambda gradient: (gradient, jnp.abs(gradient) < 1e-15),
    lambda is_zero, slope: (jnp.where(is_zero & ~jnp.isfinite(slope), 0, slope),),
)
