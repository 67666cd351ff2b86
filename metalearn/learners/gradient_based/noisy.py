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
    """Adds clipping and noise to a gradient-based learner, so that its gap has a bound.

    The *gap* is the loss on new tasks less that on the training tasks. Each step becomes

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. The noise limits what the weights U can
    reveal of the training tasks, and that bounds the expected gap. Such a bound is not a
    certificate.

    The learner's optimiser is handed each step once it has its noise, so build the learner with
    `optax.sgd(1.0)` for the equation as it stands. With no noise and no clipping, nothing changes.

    The paper is Jose and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning
    and Applications*. Its parts are here:

    - Equation 43, the step above: the `step` of the learner that this returns.
    - Theorem 1, from an information to a bound on the gap: `bounds.mi_bound`.
    - Lemma 4, the bound for these steps: `bounds.noisy_iterates_bound`. `evaluation.gap_bounds`
      computes it for a trained state, and `bounds.noise_for_bound` solves it for γ.

    Args:
        learner: The learner whose updates make up G, such as `maml` or `proto` gives.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to. The default of None doesn't
            clip, and Lemma 4 is then infinite. The command line's default is 1.
        transition: F, a function of the weights alone. By default the identity.
        average: Whether new tasks start from the mean of all the Uⱼ, and not from the last.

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
    """`maml` with clipping and noise, so that its expected gap has a bound.

    Each step moves the starting weights by

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. This is equation 43 of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*. `noisy` says
    more, and `evaluation.gap_bounds` gives the bounds.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that is handed each step once it has its noise.
            `optax.sgd(1.0)` gives the equation as it stands.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to. The default of None doesn't
            clip, and Lemma 4 is then infinite. The command line's default is 1.
        transition: F, a function of the weights alone. By default the identity.
        average: Whether new tasks start from the mean of all the Uⱼ, and not from the last.
        inner: How one task is learned: its steps and their size. By default 5 steps of 0.1.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        head_bias: Whether the linear head has a bias.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner whose state is a `learners.NoisyState`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.noisy_maml(None, optax.sgd(1.0), noise_std=1.0, clip_norm=1.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(state.information["lemma_4"]), 3)  # In nats, for 6 weights: 3·ln(7/6).
        0.462
    """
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
    """`fomaml` with clipping and noise, so that its expected gap has a bound.

    Each step moves the starting weights by

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. This is equation 43 of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*. `noisy` says
    more, and `evaluation.gap_bounds` gives the bounds.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that is handed each step once it has its noise.
            `optax.sgd(1.0)` gives the equation as it stands.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to. The default of None doesn't
            clip, and Lemma 4 is then infinite. The command line's default is 1.
        transition: F, a function of the weights alone. By default the identity.
        average: Whether new tasks start from the mean of all the Uⱼ, and not from the last.
        inner: How one task is learned: its steps and their size. By default 5 steps of 0.1.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        head_bias: Whether the linear head has a bias.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner whose state is a `learners.NoisyState`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.noisy_fomaml(None, optax.sgd(1.0), noise_std=1.0, clip_norm=1.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(state.information["lemma_4"]), 3)  # In nats, for 6 weights: 3·ln(7/6).
        0.462
    """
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
    """`reptile` with clipping and noise, so that its expected gap has a bound.

    Each step moves the starting weights by

        Uⱼ = F(Uⱼ₋₁) + βⱼ·G + N(0, γⱼ²I)

    where G is the mean of the tasks' clipped updates. This is equation 43 of Jose and Simeone,
    *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*. `noisy` says
    more, and `evaluation.gap_bounds` gives the bounds.

    With joint sets, the bound is `bounds.noisy_reptile_bound`. It is finite only if the inner loop
    has noise and clipping too.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        optimizer: The Optax optimiser that is handed each step once it has its noise.
            `optax.sgd(1.0)` gives the equation as it stands.
        noise_std: γ, the standard deviation of the noise on each weight: a number, or a function of
            the steps done. `learners.sgld_noise` gives √β.
        step_size: β, which multiplies the mean update: a number, or a function of the steps done.
        clip_norm: L, the length that each task's update is clipped to. An inner loop of clipped,
            plain SGD implies one. Otherwise the default of None makes Lemma 4 infinite. The command
            line's default is 1.
        transition: F, a function of the weights alone. By default the identity.
        average: Whether new tasks start from the mean of all the Uⱼ, and not from the last.
        joint: Whether training ignores queries. With False, they give the loss in `info` and in a
            gap measurement; the update still reads only the support. The command line takes False.
        inner: How one task is learned: its steps and their size. By default 5 steps of 0.1.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        head_bias: Whether the linear head has a bias.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner whose state is a `learners.NoisyState`.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> inner = metalearn.learners.InnerLoop(step_size=1, steps=1, clip_norm=1, noise_std=0.1)
        >>> learner = metalearn.noisy_reptile(None, optax.sgd(1.0), noise_std=1.0, inner=inner)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> round(float(state.information["lemma_4"]), 3)  # In nats, for 6 weights: 3·ln(7/6).
        0.462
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
