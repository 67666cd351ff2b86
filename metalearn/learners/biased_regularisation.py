"""Learning around a common mean."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import optax

from metalearn.learners.gradient_based import GradientLearner
from metalearn.learners.inner_loop import InnerLoop
from metalearn.learners.maml import maml


def biased_regularisation(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    strength: float,
    inner: InnerLoop | None = None,
    **options: Any,
) -> GradientLearner:
    """Learns the bias u of the base learner that minimises loss(w) + (λ/2)·‖w − u‖².

    This is equation 1 of Jose and Simeone, with λ = `strength`. `inner` does the minimising, by
    default with 100 steps of 0.1/(1 + λ), and is differentiated. See `maml` for the other options.
    """
    inner = inner or InnerLoop(step_size=0.1 / (1 + strength), steps=100)
    return maml(model, optimizer, inner=replace(inner, pull=strength), **options)
