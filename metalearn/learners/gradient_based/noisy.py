"""Noisy meta-learners, whose expected generalisation gap has an information-theoretic bound."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import optax
from jax import Array

from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.learners.gradient_based.maml import fomaml, maml
from metalearn.learners.gradient_based.outer_rules import NoisyRule, Schedule
from metalearn.learners.gradient_based.reptile import reptile, toward_adapted_weights
from metalearn.models.network import Model
from metalearn.tasks import PyTree


def noisy(
    learner: GradientLearner,
    *,
    noise_std: Schedule,
    step_size: Schedule = 1.0,
    clip_norm: Schedule | None = None,
    transition: Callable[[PyTree], PyTree] | None = None,
    average: bool | Schedule = False,
    penalty: Callable[[PyTree], Array] | None = None,
    centre_rate: float = 0.0,
) -> GradientLearner:
    """Adds clipping and noise to a gradient-based learner, so that its gap has a bound.

    The *gap* is the loss on new tasks less that on the training tasks. Each step becomes

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. The noise limits what the weights U can
    reveal of the training tasks, and that bounds the expected gap. Such a bound is not a
    certificate.

    The learner's optimiser is handed each step once it has its noise, so build the learner with
    `optax.sgd(1.0)` for the equation as it stands. With no noise and no clipping, nothing changes.

    An update that isn't finite counts as zero, and the info's `dropped_tasks` counts those.

    This is equation 43 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. `evaluation.gap_bounds` gives a trained state's bounds, by
    their Theorem 2 and Lemma 4, and `bounds.noise_for_bound` gives the γ that meets one.

    Args:
        learner: The learner whose updates make up G, such as `maml` or `proto` gives. Its
            `map_tasks` must share nothing between tasks.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to, in either of those forms.
            The default of None doesn't clip, and the bounds are then infinite.
        transition: F, a function of the weights alone. By default the identity.
        average: True starts new tasks from the mean of all the Uⱼ, and not from the last. A number
            or a function of the steps done weights that average: it is the newest Uⱼ's share.
            `learners.tail_average` gives one.
        penalty: A differentiable function of a task's own update g, such as λ‖g‖². The task
            descends on its loss plus this. The result is clipped and noised, so the bounds hold.
        centre_rate: Above 0, the penalty is handed g − c, where c is a moving average of the
            earlier noised updates. This is the newest one's share.

    Returns:
        A learner whose state is a `learners.NoisyState`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> plain = metalearn.maml(None, optax.sgd(1.0))
        >>> learner = metalearn.noisy(plain, noise_std=1.0, clip_norm=1.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(state.information["lemma_4"]), 3)  # In nats, for 6 weights: 3·ln(7/6).
        0.462
    """
    rule = NoisyRule(
        learner.outer.optimizer,
        noise_std=noise_std,
        step_size=step_size,
        clip_norm=clip_norm,
        transition=transition,
        average=average,
        centre_rate=centre_rate,
        drift_norm=math.inf if penalty else _reptile_drift(learner),
    )
    return replace(learner, outer=rule, penalty=penalty)


def noisy_maml(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(maml(model, optimizer, ...), ...)`.

    Args:
        model: The trunk, as for `maml`.
        optimizer: It is handed each step once it has its noise.
        **options: Those of `noisy` and of `maml`.
    """
    return _wrapped(maml, model, optimizer, **options)


def noisy_fomaml(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(fomaml(model, optimizer, ...), ...)`.

    Args:
        model: The trunk, as for `fomaml`.
        optimizer: It is handed each step once it has its noise.
        **options: Those of `noisy` and of `fomaml`.
    """
    return _wrapped(fomaml, model, optimizer, **options)


def noisy_reptile(
    model: Model, optimizer: optax.GradientTransformation, **options: Any
) -> GradientLearner:
    """Short for `noisy(reptile(model, optimizer, ...), ...)`.

    Args:
        model: The trunk, as for `reptile`.
        optimizer: It is handed each step once it has its noise.
        **options: Those of `noisy` and of `reptile`.
    """
    return _wrapped(reptile, model, optimizer, **options)


def _wrapped(
    factory: Callable[..., GradientLearner], *first: Any, **options: Any
) -> GradientLearner:
    noise = {x: options.pop(x) for x in inspect.signature(noisy).parameters if x in options}
    return noisy(factory(*first, **options), **noise)


def _reptile_drift(learner: GradientLearner) -> float:
    """Less its inner noise, W − U is a sum of clipped steps if the inner loop is plain SGD."""
    inner = learner.base.fit
    if learner.update is not toward_adapted_weights or not isinstance(inner, InnerLoop):
        return math.inf
    if inner.clip_norm is None or inner.optimizer or inner.project:
        return math.inf
    return inner.clip_norm * inner.step_size * inner.steps
