"""ML-PL: the method of Pentina and Lampert (2014)."""

from typing import Any

import flax.linen as nn
import optax

from metalearn import bounds
from metalearn.learners.ml_am import ml_am
from metalearn.learners.pac_bayes import PacBayesLearner


def ml_pl(
    model: nn.Module | None,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    **options: Any,
) -> PacBayesLearner:
    """Minimises `bounds.ml_pl`, with the Gaussians and the other arguments of `ml_am`."""
    return ml_am(model, optimizer, num_tasks=num_tasks, bound=bounds.ml_pl, **options)
