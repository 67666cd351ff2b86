"""What the built-in methods share: their optimisers, and checks on their settings."""

from collections.abc import Callable

import optax

from metalearn.errors import InputError
from metalearn.learners import trunk_and_head
from metalearn.runs.settings import Config

OPTIMIZER = ("optimizer", "schedule", "schedule_steps", "head_lr", "trunk_lr")
"""The settings that `meta_optimizer` reads."""


def tasks_per_step(config: Config) -> int:
    """The batch of tasks, which a small fixed set may not fill."""
    return min(config.task_batch, config.train_tasks or config.task_batch)


def schedule(config: Config, rate: float, steps: int) -> optax.Schedule:
    """A learning rate. The cosine ends above zero, so that steps past its horizon still learn."""
    floor = 0.02 if config.schedule == "cosine" else 1.0
    return optax.cosine_decay_schedule(rate, max(steps, 1), floor)


def meta_optimizer(config: Config, steps: int) -> optax.GradientTransformation:
    """The optimiser of meta-training, on a schedule of this many steps."""
    kind: Callable[..., optax.GradientTransformation] = getattr(optax, config.optimizer)
    trunk, head = (
        kind(schedule(config, rate, steps)) for rate in (config.trunk_lr, config.head_lr)
    )
    return trunk_and_head(trunk=trunk, head=head)


def check_trunk(config: Config) -> None:
    """For a method that has no network of its own."""
    if config.trunk == "none" and config.adapt_trunk:
        raise InputError("There is no trunk to adapt. Add --trunk mlp, or leave out --adapt-trunk.")
    if config.transductive and not config.adapt_trunk:
        raise InputError(
            "A frozen trunk's statistics are fixed: --transductive needs --adapt-trunk."
        )


def check_fixed_tasks(config: Config, least: int, reason: str) -> None:
    """For a method that can't train on ever new tasks."""
    if config.train_tasks < least:
        raise InputError(
            f"{config.method} {reason}, so it needs a fixed set of at least {least} and "
            f"can't take --train-tasks {config.train_tasks}. Give a number such as 100."
        )
