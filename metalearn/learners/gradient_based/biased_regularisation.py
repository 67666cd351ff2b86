"""Learning around a common mean."""

from dataclasses import replace

import jax
import optax

from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner
from metalearn.learners.gradient_based.maml import maml
from metalearn.learners.interface import Loss
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def biased_regularisation(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    strength: float,
    inner: InnerLoop | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    head_bias: bool = True,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> GradientLearner:
    """Learns the bias u of the base learner that minimises loss(w) + (λ/2)·‖w − u‖².

    This is equation 1 of Jose and Simeone, with λ = `strength`. `inner` does the minimising, by
    default with 100 steps of 0.1/(1 + λ), and is differentiated. See `maml` for the rest.
    For squared error, `biased_ridge` is exact.
    """
    inner = inner or InnerLoop(step_size=0.1 / (1 + strength), steps=100)
    return maml(
        model,
        optimizer,
        inner=replace(inner, pull=strength),
        loss=loss,
        head_bias=head_bias,
        transductive=transductive,
        map_tasks=map_tasks,
    )
