"""The table of methods: how a run builds each learner from its settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import optax

from metalearn import bounds
from metalearn.learners import (
    Adaptation,
    Learner,
    Objective,
    bound_objective,
    nearest_mean_prior,
    penalised_loss,
    theorem_1_objective,
    theorem_2_objective,
    trunk_and_head,
)
from metalearn.learners.lml import lml
from metalearn.learners.ml_a import ml_a
from metalearn.learners.ml_am import STARTING_NOISE, ml_am
from metalearn.learners.ml_pl import ml_pl
from metalearn.learners.scratch import scratch
from metalearn.runs.config import Config
from metalearn.tasks import TaskMap


@dataclass(frozen=True, kw_only=True)
class Method:
    """One entry of the table.

    Attributes:
        build: From the settings, the trunk to adapt if any, and the task map, to the learner.
        objectives: The values that `--objective` may take, and how each is built.
        defaults: Settings chosen on validation classes, where they differ from `Config`'s.
        meta_trains: Whether there is anything to meta-learn.
        least_tasks: The smallest fixed set of training tasks it needs. 0 allows fresh episodes.
        reads_codes: Whether it needs anchors.
        fixes_ways: Whether it must be trained with as many ways as it is tested with.
    """

    build: Callable[[Config, nn.Module | None, TaskMap], Learner]
    objectives: dict[str, Callable[[Config], Objective]]
    defaults: dict[str, Any] = field(default_factory=dict)
    meta_trains: bool = True
    least_tasks: int = 1
    reads_codes: bool = False
    fixes_ways: bool = False


def tasks_per_step(config: Config) -> int:
    """The batch of tasks, which a small fixed set may not fill."""
    return min(config.task_batch, config.train_tasks or config.task_batch)


def _adam(
    config: Config, trunk_lr: float, head_lr: float, steps: int
) -> optax.GradientTransformation:
    # The cosine ends above zero, so that steps past its horizon still learn.
    floor = 0.02 if config.schedule == "cosine" else 1.0
    trunk, head = (
        optax.adam(optax.cosine_decay_schedule(rate, max(steps, 1), floor))
        for rate in (trunk_lr, head_lr)
    )
    return trunk_and_head(trunk=trunk, head=head)


def _base_learner_options(config: Config) -> dict[str, Any]:
    optimizer = _adam(config, config.adapt_trunk_lr, config.adapt_head_lr, config.adapt_steps)
    penalised = config.objective == "penalised"
    objective = penalised_loss(task_penalty=config.adapt_penalty) if penalised else None
    return {
        "weight_std": config.weight_std,
        "batch_size": config.batch_size or None,
        "transductive": config.transductive,
        "adaptation": Adaptation(
            steps=config.adapt_steps, optimizer=optimizer, objective=objective
        ),
    }


def _pac_bayes(factory: Callable[..., Learner]) -> Callable[..., Learner]:
    def build(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
        # A stored posterior is in one step of each epoch, and its schedule counts only those.
        epochs = config.schedule_steps // (config.train_tasks // tasks_per_step(config))
        return factory(
            model,
            _adam(config, config.trunk_lr, config.head_lr, config.schedule_steps),
            posterior_optimizer=_adam(config, config.trunk_lr, config.head_lr, epochs),
            objective=METHODS[config.method].objectives[config.objective](config),
            num_tasks=config.train_tasks,
            hyper_std=config.hyper_std,
            map_tasks=map_tasks,
            **_base_learner_options(config),
        )

    return build


def _scratch(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
    # The scale matters only once the head is adapted, and suits unit-length features.
    predictor = nearest_mean_prior(scale=5.0) if config.scratch_prior == "nearest-mean" else None
    return scratch(model, prior_predictor=predictor, **_base_learner_options(config))


def _penalised(config: Config) -> Objective:
    return penalised_loss(task_penalty=config.task_penalty, hyper_penalty=config.hyper_penalty)


def _weighted(
    objective: Callable[..., Objective], *arguments: Any
) -> Callable[[Config], Objective]:
    return lambda config: objective(*arguments, complexity_weight=config.complexity_weight)


METHODS = {
    "lml": Method(
        build=_pac_bayes(lml),
        objectives={"penalised": _penalised, "theorem": _weighted(theorem_2_objective)},
        reads_codes=True,
    ),
    "ml-a": Method(
        build=_pac_bayes(ml_a),
        objectives={"penalised": _penalised, "theorem": _weighted(theorem_1_objective)},
        fixes_ways=True,
    ),
    "ml-am": Method(
        build=_pac_bayes(ml_am),
        objectives={
            "mcallester": _weighted(bound_objective, bounds.ml_am_mcallester),
            "seeger": _weighted(bound_objective, bounds.ml_am_seeger),
        },
        defaults=STARTING_NOISE | {"objective": "mcallester", "complexity_weight": 3.0},
        least_tasks=2,
        fixes_ways=True,
    ),
    "ml-pl": Method(
        build=_pac_bayes(ml_pl),
        objectives={"pentina-lampert": _weighted(bound_objective, bounds.ml_pl)},
        defaults=STARTING_NOISE | {"objective": "pentina-lampert", "complexity_weight": 0.003},
        fixes_ways=True,
    ),
    "scratch": Method(
        build=_scratch,
        objectives={"penalised": _penalised},
        meta_trains=False,
        least_tasks=0,
    ),
}

ADAPTED_TRUNK_DEFAULTS = {"steps": 1200, "task_batch": 8, "batch_size": 32, "adapt_steps": 100}
"""A step on a trunk costs far more than one on a head, so there are fewer, on smaller batches."""
