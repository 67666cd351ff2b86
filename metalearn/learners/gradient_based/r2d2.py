"""R2D2: a ridge regression that is differentiated through."""

from typing import Any

import jax.numpy as jnp
import optax

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.learners.solver import ridge_head
from metalearn.learners.validity import require
from metalearn.models.network import Model
from metalearn.tasks import PyTree


def r2d2(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float = 0.1,
    sharpness: float = 10.0,
    **options: Any,
) -> GradientLearner:
    """R2D2: learns features on which a ridge regression to one-hot labels classifies well.

        logits(x) = s·w·f(x), where w minimises mean ‖w·f − one-hot‖² + λ·‖w‖² on the support

    Training differentiates through that solution, and learns λ and s too. It serves any number of
    classes.

    Args:
        model: The Flax trunk f, which no task changes. None learns only λ and s.
        optimizer: The Optax optimiser that moves the trunk and, as the head, log λ and log s.
        strength: λ at the start.
        sharpness: s at the start.
        **options: `transductive` and `map_tasks`, as for `maml`.
    """
    require((strength > 0) & (sharpness > 0), "strength and sharpness must be positive.")

    def first_head(shape: tuple[int, int]) -> PyTree:
        return {"log_strength": jnp.log(strength), "log_sharpness": jnp.log(sharpness)}

    def fit(weights: PyTree, problem: InnerProblem) -> PyTree:
        learned, support = weights["head"], problem.support
        features, penalty = problem.features(weights["trunk"]), jnp.exp(learned["log_strength"])
        head = ridge_head(features, support.memberships(), support, penalty)
        return weights | {"head": jnp.exp(learned["log_sharpness"]) * head}

    return gradient_learner(model, optimizer, fit, first_head=first_head, **options)
