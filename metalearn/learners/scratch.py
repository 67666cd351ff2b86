"""The baseline with no meta-learning."""

from typing import Any

import flax.linen as nn
import optax
from jax import Array

from metalearn.learners.interface import Info
from metalearn.learners.objectives import penalised_loss
from metalearn.learners.pac_bayes import PacBayesLearner, PacBayesState
from metalearn.learners.priors import PriorPredictor, zero_prior
from metalearn.tasks import Task


class _Scratch(PacBayesLearner):
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """Changes nothing, as there is nothing to meta-learn."""
        return state, {}


def scratch(
    model: nn.Module | None,
    *,
    task_penalty: float = 0.35,
    prior_predictor: PriorPredictor | None = None,
    **options: Any,
) -> PacBayesLearner:
    """Learns each task alone, from a head of zeros and the trunk that `init` was given.

    `adapt` minimises loss + (α₂/m)·‖W − prior‖², as LML's does, and `step` changes nothing.

    Args:
        model: The Flax trunk that each task adapts. None learns a head on frozen features.
        task_penalty: α₂.
        prior_predictor: Replaces the zero head, for instance with `nearest_mean_prior()`.
        **options: Any other field of `metalearn.learners.PacBayesLearner`.
    """
    return _Scratch(
        model,
        optax.set_to_zero(),
        num_tasks=1,
        prior_predictor=prior_predictor or zero_prior(),
        objective=penalised_loss(task_penalty=task_penalty),
        **options,
    )
