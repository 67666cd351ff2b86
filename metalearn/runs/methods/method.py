"""What a run needs to know of a method, and what the built-in ones share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import optax

from metalearn.errors import InputError
from metalearn.learners import Learner, trunk_and_head
from metalearn.models.network import Model
from metalearn.runs.settings import Config
from metalearn.tasks import TaskMap

Settings = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """How a run's settings become a learner. The built-in methods are made of this too.

    Attributes:
        name: What reports call it.
        build: `(config, model, map_tasks) -> learner`. `model` is the trunk with `--adapt-trunk`,
            and else None, as the learner then reads frozen features. `map_tasks` stands in for
            `jax.vmap` across tasks, and uses the run's devices.
        reads: The settings that `build` reads, besides those of the data, the tasks, the trunk and
            the steps. Any other gets a warning, doesn't block a resume, and reaches `build` at its
            default. None reads all.
        defaults: Settings that differ from `Config`'s.
        trunk_defaults: Further ones, for `--adapt-trunk`.
        derive: `(values, chosen, earlier) -> defaults` that depend on the other settings, on those
            that the user chose, or on those of the run that is resumed, which may be None.
        check: Raises `metalearn.InputError` for settings that can't work.
        objectives: The methods that each other value of `--objective` picks.
        meta_trains: Whether there is anything to meta-learn.
        reads_codes: Whether its examples need local coordinate codes.
        reads_queries: Whether its training tasks have queries.
        fixes_ways: Whether it must be trained with as many ways as it is used with.
        regression: Its further defaults under `--target-column`, or else why it can't take that.
    """

    name: str
    build: Callable[[Config, Model, TaskMap], Learner]
    reads: Collection[str] | None = None
    defaults: Settings = field(default_factory=dict)
    trunk_defaults: Settings = field(default_factory=dict)
    derive: Callable[[Settings, Settings, Settings | None], Settings] = lambda *_: {}
    check: Callable[[Config], None] = lambda config: None
    objectives: Mapping[str, "Method"] = field(default_factory=dict)
    meta_trains: bool = True
    reads_codes: bool = False
    reads_queries: bool = True
    fixes_ways: bool = False
    regression: Settings | str = field(default_factory=dict)


OPTIMIZER = ("optimizer", "schedule", "schedule_steps", "warm_up", "head_lr", "trunk_lr")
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

    def warmed_up(rate: float) -> optax.Schedule:
        plain, rising = schedule(config, rate, steps), config.warm_up * max(steps, 1)
        return (lambda step: plain(step) * jnp.minimum((step + 1) / rising, 1)) if rising else plain

    trunk, head = kind(warmed_up(config.trunk_lr)), kind(warmed_up(config.head_lr))
    return trunk_and_head(trunk=trunk, head=head)


def check_trunk(config: Config) -> None:
    """For a method that has no network of its own."""
    if config.trunk == "none" and config.adapt_trunk:
        raise InputError("There is no trunk to adapt. Add --trunk mlp, or leave out --adapt-trunk.")
    if config.transductive and not config.adapt_trunk:
        raise InputError(
            "A frozen trunk's statistics are fixed: --transductive needs --adapt-trunk."
        )


def check_fixed_tasks(config: Config, reason: str) -> None:
    """For a method that can't train on ever new tasks."""
    if config.train_tasks == 0:
        raise InputError(
            f"{config.method} {reason}, so it needs a fixed set of at least 1 and can't take "
            "--train-tasks 0. Give a number such as 100."
        )
