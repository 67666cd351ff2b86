"""PACOH, for regression on natural tasks."""

import optax

from metalearn.errors import InputError
from metalearn.learners import Learner
from metalearn.learners.pacoh import pacoh
from metalearn.models.network import Model
from metalearn.runs.methods.common import check_fixed_tasks, schedule
from metalearn.runs.methods.method import Method
from metalearn.runs.settings import Config, names_in, schema
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import TaskMap


def _build(config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    return pacoh(
        optax.adam(schedule(config, config.head_lr, config.schedule_steps)),
        num_tasks=config.train_tasks,
        batch_size=config.batch_size or None,
        map_tasks=map_tasks,
        **{name: getattr(config, name) for name in names_in(schema.Pacoh)},
    )


def _check(config: Config) -> None:
    if problem_type(vars(config)).has_classes:
        raise InputError(
            "pacoh does regression. Give --target-column and --task-column, or another --method."
        )
    if config.adapt_trunk:
        raise InputError("pacoh learns no trunk. Give it a table, or images and an hf: --trunk.")
    check_fixed_tasks(config, 1, "weighs its tasks against a hyperprior")


PACOH = Method(
    name="pacoh",
    build=_build,
    reads=("schedule", "schedule_steps", "head_lr", "batch_size", *names_in(schema.Pacoh)),
    defaults={"steps": 1000, "head_lr": 0.02, "batch_size": 64},
    check=_check,
    reads_queries=False,
)
