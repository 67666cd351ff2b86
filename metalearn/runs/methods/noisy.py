"""The noisy form of each gradient-based method, and the defaults that spend its bound well."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import optax

from metalearn import bounds
from metalearn.bounds.divergences import sq_norm
from metalearn.errors import InputError
from metalearn.learners import GradientLearner, Learner, sgld_noise, tail_average
from metalearn.learners.gradient_based.learner import PlainRule
from metalearn.learners.gradient_based.noisy import noisy
from metalearn.models.network import Model
from metalearn.runs.methods.method import Method, Settings, check_fixed_tasks, schedule
from metalearn.runs.settings import Config, flag, names_in, schema
from metalearn.tasks import TaskMap

_ON_FEATURES = {"adapt_trunk": False, "train_tasks": 100, "task_batch": 100, "target_bound": 0.19}
# A short clip gives every task the whole of its share, and Adam undoes the scale.
_END_TO_END = {"task_batch": 100, "trunk_lr": 0.01, "head_lr": 0.01, "clip_norm": 0.1}
# The bound counts tasks and not rows, so more queries cost no noise.
_ON_TARGETS = {"task_batch": 100, "clip_norm": 0.1, "train_queries": 100}
_HEAD_TRAVEL = 6.0
"""The rate times the steps, for a regression's head. Further, and its noise adds up."""
_CENTRE_RATE = 0.1
_BUDGET = (
    *("steps", "task_batch", "target_batch", "train_queries"),
    *("clip_norm", "head_lr", "trunk_lr"),
)
"""A run that is resumed keeps these, whatever the defaults are."""


def with_noise(plain: Method) -> Method:
    """The method whose updates are clipped and noised. By default its trunk is frozen."""
    on_targets = plain.regression
    return replace(
        plain,
        name=f"noisy-{plain.name}",
        build=partial(_build, plain),
        reads=(*(plain.reads or ()), *names_in(schema.Noise)),
        defaults={**plain.defaults, **_ON_FEATURES},
        trunk_defaults={**plain.trunk_defaults, **_END_TO_END},
        derive=_derive,
        check=partial(_check, plain),
        regression=on_targets if isinstance(on_targets, str) else {**on_targets, **_ON_TARGETS},
    )


def visited_counts(values: Settings, chosen: Settings, earlier: Settings | None) -> dict[str, int]:
    """`train_tasks` and `target_tasks`. A bound's N may count only tasks that training visits."""
    if earlier:
        return {name: earlier.get(name, 0) for name in ("train_tasks", "target_tasks")}
    steps = values["schedule_steps"]
    tasks = chosen.get("train_tasks", steps * values["task_batch"])
    batch = max(min(values["task_batch"], tasks), 1)
    # An epoch drops its last partial batch, so only whole batches are sure to be visited.
    return {"train_tasks": tasks, "target_tasks": min(steps, tasks // batch) * batch}


def _derive(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
    derived: dict[str, Any] = {}
    if earlier:
        derived = {name: earlier.get(name, getattr(Config, name)) for name in _BUDGET}
    elif tasks := chosen.get("train_tasks"):
        # Every further visit to a task costs more noise, so few tasks get few steps.
        derived["task_batch"] = tasks // math.ceil(tasks / values["task_batch"])
        derived["steps"] = min(round(10 * math.sqrt(tasks)), values["steps"])
        derived["schedule_steps"] = max(chosen.get("steps", derived["steps"]), 1)
        if values["target_column"]:
            derived["head_lr"] = min(_HEAD_TRAVEL / derived["schedule_steps"], 0.1)
    values = {**values, **derived, **chosen}
    derived |= visited_counts(values, chosen, earlier)
    derived.setdefault("target_batch", max(min(values["task_batch"], derived["train_tasks"]), 1))
    if "noise" in chosen or values["sgld"]:
        derived["target_bound"] = 0.0
    return derived


def _build(plain: Method, config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    learner = plain.build(config, model, map_tasks)
    assert isinstance(learner, GradientLearner)
    if config.sgld:
        learner = replace(learner, outer=PlainRule(optax.sgd(1.0)))
    options = _noise(config)
    if config.average_iterates:
        options["average"] = tail_average(config.average_from)
    if weight := config.update_penalty:
        options |= {"penalty": lambda gap: weight * sq_norm(gap), "centre_rate": _CENTRE_RATE}
    return noisy(learner, clip_norm=config.clip_norm or None, **options)


def _noise(config: Config) -> dict[str, Any]:
    if config.sgld:
        step_size = schedule(config, config.head_lr, config.schedule_steps)
        return {"step_size": step_size, "noise_std": sgld_noise(step_size)}
    if not config.target_bound:
        return {"noise_std": config.noise}
    # Both bounds grow with the dimension toward a limit, so a huge one is safe for any model.
    noise = bounds.noise_for_bound(
        bound=config.target_bound,
        clip_norm=config.clip_norm,
        step_sizes=1.0,
        steps=config.schedule_steps,
        dim=1e12,
        num_tasks=config.target_tasks or config.train_tasks,
        variance=0.25,
        task_batch=config.target_batch,
    )
    return {"noise_std": float(noise)}


def _check(plain: Method, config: Config) -> None:
    check_fixed_tasks(config, "bounds the gap to its training tasks")
    ways = [flag(name) for name in ("noise", "target_bound", "sgld") if getattr(config, name)]
    if len(ways) > 1:
        raise InputError(f"{' and '.join(ways)} each set the noise. Give only one.")
    if config.target_bound and not config.clip_norm:
        raise InputError(
            "Without clipping, no noise meets --target-bound. Set --clip-norm, or --noise."
        )
    if config.average_from and not config.average_iterates:
        raise InputError("--average-from needs --average-iterates.")
    plain.check(config)
