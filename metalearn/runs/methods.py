"""The table of methods: how a run builds each learner from its settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import optax

from metalearn.learners import Adaptation, Learner, Objective, penalised_loss, trunk_and_head
from metalearn.learners.lml import lml
from metalearn.learners.ml_a import ml_a
from metalearn.learners.scratch import scratch
from metalearn.runs.config import Config
from metalearn.tasks import TaskMap


@dataclass(frozen=True, kw_only=True)
class Method:
    """One entry of the table.

    Attributes:
        build: From the settings, the trunk to adapt if any, and the task map, to the learner.
        defaults: Settings chosen on validation classes, where they differ from `Config`'s.
        meta_trains: Whether there is anything to meta-learn.
        stores_posteriors: Whether it needs a fixed set of training tasks.
        reads_codes: Whether it needs anchors.
        fixes_ways: Whether it must be trained with as many ways as it is tested with.
    """

    build: Callable[[Config, nn.Module | None, TaskMap], Learner]
    defaults: dict[str, Any] = field(default_factory=dict)
    meta_trains: bool = True
    stores_posteriors: bool = True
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


def _base_learner_options(config: Config, objective: Objective) -> dict[str, Any]:
    optimizer = _adam(config, config.adapt_trunk_lr, config.adapt_head_lr, config.adapt_steps)
    return {
        "weight_std": config.weight_std,
        "batch_size": config.batch_size or None,
        "transductive": config.transductive,
        "adaptation": Adaptation(
            steps=config.adapt_steps, optimizer=optimizer, objective=objective
        ),
    }


def _meta_training_options(config: Config, map_tasks: TaskMap) -> dict[str, Any]:
    # A stored posterior is in one step of each epoch, and its schedule counts only those.
    epochs = config.schedule_steps // (config.train_tasks // tasks_per_step(config))
    return {
        "optimizer": _adam(config, config.trunk_lr, config.head_lr, config.schedule_steps),
        "posterior_optimizer": _adam(config, config.trunk_lr, config.head_lr, epochs),
        "num_tasks": config.train_tasks,
        "hyper_std": config.hyper_std,
        "map_tasks": map_tasks,
    }


def _penalised(factory: Callable[..., Learner]) -> Callable[..., Learner]:
    return lambda config, model, map_tasks: factory(
        model,
        hyper_penalty=config.hyper_penalty,
        task_penalty=config.task_penalty,
        **_meta_training_options(config, map_tasks),
        **_base_learner_options(config, penalised_loss(task_penalty=config.adapt_penalty)),
    )


def _scratch(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
    objective = penalised_loss(task_penalty=config.adapt_penalty)
    return scratch(model, **_base_learner_options(config, objective))


METHODS = {
    "lml": Method(build=_penalised(lml), reads_codes=True),
    "ml-a": Method(build=_penalised(ml_a), fixes_ways=True),
    "scratch": Method(build=_scratch, meta_trains=False, stores_posteriors=False),
}

ADAPTED_TRUNK_DEFAULTS = {"steps": 1200, "task_batch": 8, "batch_size": 32, "adapt_steps": 100}
"""A step on a trunk costs far more than one on a head, so there are fewer, on smaller batches."""
