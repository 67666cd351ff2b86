"""Noisy meta-learners, whose expected generalisation gap has an information-theoretic bound."""

from collections.abc import Callable
from dataclasses import replace

import jax
import optax

from metalearn.learners.gradient_based.base_learners import FineTuning
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.learners.gradient_based.maml import fomaml, maml
from metalearn.learners.gradient_based.outer_rules import NoisyRule, Schedule
from metalearn.learners.gradient_based.reptile import reptile, toward_adapted_weights
from metalearn.learners.interface import Loss
from metalearn.models.network import Model
from metalearn.tasks import PyTree, TaskMap


def noisy(
    learner: GradientLearner,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: float | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool = False,
) -> GradientLearner:
    """Any gradient-based learner, under Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I).

    The learner's optimiser is handed each step once it has its noise, so build the learner with
    `optax.sgd(1.0)` for the equation as it stands. With no noise and no clipping, nothing changes.

    Args:
        learner: Gives G, the update of each task.
        noise_std: γ, a constant or a schedule. `learners.sgld_noise` gives √β.
        step_size: β, a constant or a schedule.
        clip_norm: L. Each task's update is clipped to this length.
        transition: F, a function of the weights alone. By default the identity.
        average: Whether the output is the mean of the iterates, and not the last.
    """
    rule = NoisyRule(
        learner.outer.optimizer,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
        drift_norm=_reptile_drift(learner),
    )
    return replace(learner, outer=rule)


def noisy_maml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: float | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool = False,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """`noisy(maml(...))`, with the arguments of both."""
    learner = maml(
        model,
        optimizer,
        inner=inner,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
    return noisy(
        learner,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
    )


def noisy_fomaml(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: float | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool = False,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """`noisy(fomaml(...))`, with the arguments of both."""
    learner = fomaml(
        model,
        optimizer,
        inner=inner,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
    return noisy(
        learner,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
    )


def noisy_reptile(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: float | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool = False,
    joint: bool = True,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """`noisy(reptile(...))`, with the arguments of both.

    With joint sets, its bound is finite only if the inner loop has noise and clipping too. If that
    loop is plain SGD, the outer rule needs no `clip_norm`.
    """
    learner = reptile(
        model,
        optimizer,
        joint=joint,
        inner=inner,
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
    return noisy(
        learner,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
    )


def _reptile_drift(learner: GradientLearner) -> float | None:
    """Less its inner noise, W − U is a sum of clipped steps if the inner loop is plain SGD."""
    if learner.update is not toward_adapted_weights or not isinstance(learner.base, FineTuning):
        return None
    inner = learner.base.inner
    if inner.clip_norm is None or inner.optimizer or inner.project:
        return None
    return inner.clip_norm * inner.step_size * inner.steps
