"""ML-PL: the method of Pentina and Lampert (2014)."""

import jax
import optax

from metalearn import bounds
from metalearn.learners.interface import Loss
from metalearn.learners.pac_bayes.learner import DEFAULT_ADAPTATION, Adaptation, PacBayesLearner
from metalearn.learners.pac_bayes.ml_am import STARTING_HYPER_STD, STARTING_WEIGHT_STD, ml_am
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.models.network import Model
from metalearn.tasks import TaskMap


def ml_pl(
    model: Model,
    optimizer: optax.GradientTransformation,
    *,
    num_tasks: int,
    complexity_weight: float = 1.0,
    objective: Objective | None = None,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    weight_std: float = STARTING_WEIGHT_STD,
    hyper_std: float = STARTING_HYPER_STD,
    batch_size: int | None = None,
    posterior_optimizer: optax.GradientTransformation | None = None,
    adaptation: Adaptation = DEFAULT_ADAPTATION,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> PacBayesLearner:
    """Minimises `bounds.ml_pl`, with the Gaussians and the other arguments of `ml_am`."""
    return ml_am(
        model,
        optimizer,
        num_tasks=num_tasks,
        bound=bounds.ml_pl,
        complexity_weight=complexity_weight,
        objective=objective,
        loss=loss,
        weight_std=weight_std,
        hyper_std=hyper_std,
        batch_size=batch_size,
        posterior_optimizer=posterior_optimizer,
        adaptation=adaptation,
        transductive=transductive,
        map_tasks=map_tasks,
    )
