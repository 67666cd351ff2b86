"""Learning around a common mean: by gradient descent or, for squared error, exactly."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import optax

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.learners.gradient_based.maml import maml
from metalearn.learners.solver import ridge_head
from metalearn.learners.validity import require
from metalearn.models.network import Model, linear_head
from metalearn.tasks import PyTree, TaskMap


def biased_regularisation(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float,
    inner: InnerLoop | None = None,
    **options: Any,
) -> GradientLearner:
    """Learns the weights u that every task is pulled toward.

    Each task minimises, on its support,

        loss(w) + (λ/2)·‖w − u‖²

    Training differentiates through that, and moves u to lower the loss on the task's queries. For
    squared error, `biased_ridge` is exact.

    This is equation 1 of Jose and Simeone, *Information-Theoretic Generalization Bounds for
    Meta-Learning and Applications*. It is `maml`, with λ as the `pull` of `learners.InnerLoop`.

    The other arguments are those of `maml`.

    Args:
        strength: λ, how hard a task is pulled toward u.
        inner: The gradient descent that does the minimising. By default 100 steps of 0.1/(1 + λ);
            on a frozen trunk, the command line takes 50 steps of 1.
    """
    inner = inner or InnerLoop(step_size=0.1 / (1 + strength), steps=100)
    return maml(model, optimizer, inner=replace(inner, pull=strength), **options)


def biased_ridge(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float = 1.0,
    learn_strength: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Ridge regression toward learned weights u: `biased_regularisation` in closed form.

    Each task's linear head minimises, on its support,

        mean (w·x − y)² + (λ/2)·‖w − u‖²

    Each x ends in a constant 1, and targets are `[examples, outputs]`. This is equation 1 of Jose
    and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning and Applications*,
    for squared error. The learner's `adapt` solves it, and its `step` differentiates through the
    solution.

    Args:
        model: A Flax trunk, which is meta-learned and which no task changes. None reads the inputs.
        optimizer: The Optax optimiser that moves u, by the gradient of the squared error on each
            task's queries.
        strength: λ, how hard a task is pulled toward u.
        learn_strength: Whether λ is meta-learned too, from that start. The command line always
            learns it.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> ones = np.ones((1, 1), "float32")  # One example: x = 1 and y = 1.
        >>> examples = metalearn.Examples(ones, ones, np.ones(1, bool), num_classes=1)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.biased_ridge(None, optax.adam(0.01), strength=4.0)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> round(learner.predict(adapted, ones).item(), 3)  # Halfway from u = 0 to the target.
        0.5
    """
    require(strength > 0, f"strength must be positive, not {strength}.")

    def first_head(shape: tuple[int, int]) -> PyTree:
        learned = {"log_strength": jnp.log(strength)} if learn_strength else {}
        return {"bias": jnp.zeros(shape), **learned}

    def fit(weights: PyTree, problem: InnerProblem) -> PyTree:
        head, features = weights["head"], problem.features(weights["trunk"])
        pull = jnp.exp(head["log_strength"]) if learn_strength else strength
        targets = problem.support.targets.reshape(len(features), -1)
        residuals = targets - linear_head(head["bias"], features)
        change = ridge_head(features, residuals, problem.support, pull / 2)
        return weights | {"head": head["bias"] + change}

    return gradient_learner(
        model, optimizer, fit, first_head=first_head, loss=optax.squared_error, map_tasks=map_tasks
    )
