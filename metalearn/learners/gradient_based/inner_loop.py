"""Gradient descent within one task."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from metalearn.bounds.divergences import sq_distance
from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.optimizers import clip_to_norm, descend
from metalearn.learners.validity import finite_or_zero, is_zero, require
from metalearn.meshes import recomputed
from metalearn.tasks import Examples, PyTree, map_rows, standard_normal_like

_MOST_UNROLLED = 5
"""Each unrolled step adds to the time of compiling."""


@dataclass(frozen=True, kw_only=True)
class InnerLoop:
    """Gradient descent within one task, for MAML and its relatives.

        W ← project(W − η·clip(∇loss) + N(0, ρ²I))

    Call it with weights and an `InnerProblem`, for that task's own weights.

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
        clip_examples: Whether each example's gradient is clipped, and not their mean. With joint
            sets, that gives the tighter bound of Lemma 2.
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
    clip_examples: bool = False
    noise_std: float = 0.0
    learn_step_sizes: bool = False

    def __post_init__(self) -> None:
        for value in (self.steps, self.num_steps(training=False), self.pull, self.noise_std):
            require(value >= 0, "An inner loop's steps, pull and noise_std can't be negative.")
        for size in (self.step_size, 1 if self.clip_norm is None else self.clip_norm):
            require(size > 0, "An inner loop's step_size and clip_norm must be positive.")

    def __call__(self, weights: PyTree, problem: InnerProblem) -> PyTree:
        start = dict(weights)
        factors = start.pop("step_factors", None)
        if self.learn_step_sizes and factors is None:
            raise ValueError("This method can't learn step sizes. Use metalearn.maml.")
        return self.run(
            problem.key,
            problem.loss,
            start,
            training=problem.training,
            loss_key=problem.base.key("fit"),
            factors=factors,
            examples=problem.support,
        )

    def num_steps(self, *, training: bool) -> int:
        """The number of steps within a training task, or within a new one."""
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
        examples: Examples | None = None,
    ) -> PyTree:
        """The weights after descending `loss` from `start`. They are differentiable in `start`.

        Args:
            key: Seeds the noise.
            loss: From weights to a scalar.
            start: The first weights, as any pytree.
            training: True takes `steps` steps, and False `test_steps`.
            loss_key: If it is given, `loss` takes a second argument: a new key at each step.
            factors: What each weight's gradient is multiplied by, in the form of `start`.
            examples: For `clip_examples`. `loss` then takes each of them as its `part`.
        """
        optimizer = self.optimizer or optax.sgd(self.step_size)

        is_noisy = not is_zero(self.noise_std)

        def clipped_gradient(weights: PyTree, number: Array, **part: Examples) -> PyTree:
            def penalised(weights: PyTree) -> Array:
                keys = () if loss_key is None else (jax.random.fold_in(loss_key, number),)
                penalty = 0 if is_zero(self.pull) else self.pull / 2 * sq_distance(weights, start)
                return loss(weights, *keys, **part) + penalty

            gradient = jax.grad(penalised)(weights)
            gradient = gradient if factors is None else optax.tree.mul(factors, gradient)
            # A NaN would pass through the clipping and the noise, and tell of its example.
            return clip_to_norm(finite_or_zero(gradient) if is_noisy else gradient, self.clip_norm)

        def mean_gradient(weights: PyTree, number: Array) -> PyTree:
            if not self.clip_examples:
                return clipped_gradient(weights, number)
            if examples is None:
                raise ValueError("With clip_examples, `run` needs the examples.")
            singles = map_rows(lambda leaf: leaf[:, None], examples).replace(class_mask=None)

            def of_one(single: Examples) -> PyTree:
                part = single.replace(class_mask=examples.class_mask)
                return clipped_gradient(weights, number, part=part)

            return jax.tree.map(examples.average, jax.vmap(of_one, out_axes=-1)(singles))

        def update(carry: PyTree, _: None) -> tuple[PyTree, None]:
            number, weights, moments = carry
            gradient = mean_gradient(weights, number)
            if is_noisy:
                noise = standard_normal_like(jax.random.fold_in(key, number), weights)
                gradient = optax.tree.add_scale(gradient, -self.noise_std / self.step_size, noise)
            if self.optimizer is not None:
                gradient = jax.tree.map(_guarded_at_zero, gradient)
            weights, moments = descend(optimizer, gradient, weights, moments)
            return (number + 1, self.project(weights) if self.project else weights, moments), None

        body = jax.checkpoint(update, prevent_cse=False) if self.remat else recomputed(update)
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
