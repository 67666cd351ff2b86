"""The gradient-based and metric methods. On a frozen trunk, a classifier learns an `Adapter`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import optax

from metalearn import bounds
from metalearn.errors import InputError
from metalearn.learners import GradientLearner, InnerLoop, Learner, sgld_noise
from metalearn.learners.gradient_based.biased_regularisation import biased_regularisation
from metalearn.learners.gradient_based.comparing import matching, proto
from metalearn.learners.gradient_based.maml import fomaml, maml
from metalearn.learners.gradient_based.noisy import noisy
from metalearn.learners.gradient_based.reptile import reptile
from metalearn.learners.gradient_based.ridge import biased_ridge
from metalearn.models import Adapter
from metalearn.models.network import Model
from metalearn.runs.methods.common import (
    OPTIMIZER,
    check_fixed_tasks,
    check_trunk,
    meta_optimizer,
    schedule,
)
from metalearn.runs.methods.method import Method, Settings
from metalearn.runs.settings import Config, flag, names_in, schema
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import TaskMap

Factory = Callable[..., GradientLearner]

_ON_FEATURES = {
    "objective": "cross-entropy",
    "steps": 1000,
    "task_batch": 50,
    "trunk_lr": 4e-3,
    "head_lr": 1e-4,
}
_END_TO_END = {
    "pretrain_epochs": 0,
    "unit_length": False,
    "task_batch": 4,
    "trunk_lr": 3e-3,
    "head_lr": 3e-3,
    "inner_lr": 0.1,
    "inner_steps": 5,
    "gap_tasks": 200,
}
_ON_TARGETS = {
    "head_lr": 0.03,
    "trunk_lr": 1e-3,
    "inner_lr": 0.1,
    "inner_steps": 3,
    "task_batch": 50,
}
_READS = (*OPTIMIZER, "transductive")
_INNER_LOOP = ("inner_steps", "test_inner_steps", "inner_lr", "inner_clip_norm", "inner_noise")


def visited_counts(values: Settings, chosen: Settings, earlier: Settings | None) -> dict[str, int]:
    """`train_tasks` and `target_tasks`. A bound's N may count only tasks that training visits."""
    if earlier:
        return {name: earlier.get(name, 0) for name in ("train_tasks", "target_tasks")}
    steps = values["schedule_steps"]
    tasks = chosen.get("train_tasks", steps * values["task_batch"])
    batch = max(min(values["task_batch"], tasks), 1)
    # An epoch drops its last partial batch, so only whole batches are sure to be visited.
    return {"train_tasks": tasks, "target_tasks": min(steps, tasks // batch) * batch}


def _build(
    factory: Factory, config: Config, model: Model, map_tasks: TaskMap, **more: Any
) -> GradientLearner:
    return factory(
        Adapter() if model is None and problem_type(vars(config)).has_classes else model,
        optax.sgd(1.0) if config.sgld else meta_optimizer(config, config.schedule_steps),
        transductive=config.transductive,
        map_tasks=map_tasks,
        **more,
    )


def _build_with_inner_loop(
    factory: Factory, config: Config, model: Model, map_tasks: TaskMap
) -> GradientLearner:
    inner = InnerLoop(
        step_size=config.inner_lr,
        steps=config.inner_steps,
        test_steps=config.test_inner_steps,
        remat=config.remat,
        clip_norm=config.inner_clip_norm or None,
        noise_std=config.inner_noise,
        learn_step_sizes=config.learn_step_sizes,
    )
    return _build(
        factory,
        config,
        model,
        map_tasks,
        inner=inner,
        loss=problem_type(vars(config)).training_loss,
    )


def _build_biased(config: Config, model: Model, map_tasks: TaskMap) -> GradientLearner:
    optimizer = meta_optimizer(config, config.schedule_steps)
    if not problem_type(vars(config)).has_classes:
        return biased_ridge(
            model, optimizer, strength=config.strength, learn_strength=True, map_tasks=map_tasks
        )
    inner = InnerLoop(step_size=config.inner_lr, steps=config.inner_steps, remat=config.remat)
    return biased_regularisation(
        model, optimizer, strength=config.strength, inner=inner, map_tasks=map_tasks
    )


def _check_biased(config: Config) -> None:
    if config.train_queries == 0:
        raise InputError("biased-regularisation learns from queries. Give --train-queries above 0.")
    check_trunk(config)


def _build_noisy(factory: Factory, config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    return noisy(
        _build_with_inner_loop(factory, config, model, map_tasks),
        clip_norm=config.clip_norm or None,
        average=config.average_iterates,
        **_noise(config),
    )


def _noise(config: Config) -> dict[str, Any]:
    if config.sgld:
        step_size = schedule(config, config.head_lr, config.schedule_steps)
        return {"step_size": step_size, "noise_std": sgld_noise(step_size)}
    if not config.target_bound:
        return {"noise_std": config.noise}
    # Lemma 4 grows with the dimension toward a limit, so a huge one is safe for any model.
    noise = bounds.noise_for_bound(
        bound=config.target_bound,
        clip_norm=config.clip_norm,
        step_sizes=1.0,
        steps=config.schedule_steps,
        dim=1e12,
        num_tasks=config.target_tasks or config.train_tasks,
        variance=0.25,
    )
    return {"noise_std": float(noise)}


def _derive_noisy(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
    derived: dict[str, Any] = visited_counts(values, chosen, earlier)
    if "noise" in chosen or values["sgld"]:
        derived["target_bound"] = 0.0
    return derived


def _check_noisy(config: Config) -> None:
    check_fixed_tasks(config, 1, "bounds the gap to its training tasks")
    ways = [flag(name) for name in ("noise", "target_bound", "sgld") if getattr(config, name)]
    if len(ways) > 1:
        raise InputError(f"{' and '.join(ways)} each set the noise. Give only one.")
    if config.target_bound and not config.clip_norm:
        raise InputError(
            "Without clipping, no noise meets --target-bound. Set --clip-norm, or --noise."
        )
    check_trunk(config)


def _metric(name: str, factory: Factory) -> Method:
    return Method(
        name=name,
        build=partial(_build, factory),
        reads=_READS,
        defaults=_ON_FEATURES | {"adapt_trunk": True, "train_tasks": 0},
        trunk_defaults=_END_TO_END,
        check=check_trunk,
        regression="it compares a query with each class's examples",
    )


def _plain(name: str, factory: Factory) -> Method:
    second_order = ("learn_step_sizes",) if factory is maml else ()
    return replace(
        _metric(name, factory),
        build=partial(_build_with_inner_loop, factory),
        reads=(*_READS, *_INNER_LOOP, *second_order, "remat"),
        fixes_ways=True,
        regression=_ON_TARGETS,
    )


def _noisy(name: str, factory: Factory) -> Method:
    return replace(
        plain := _plain(f"noisy-{name}", factory),
        build=partial(_build_noisy, factory),
        reads=(*(plain.reads or ()), *names_in(schema.Noise)),
        defaults=_ON_FEATURES | {"task_batch": 100, "target_bound": 0.19},
        derive=_derive_noisy,
        check=_check_noisy,
        regression=_ON_TARGETS | {"head_lr": 0.01},
    )


# Whether Reptile's sets are joint is up to a run's tasks, as it is for the other methods.
_FINE_TUNERS: dict[str, Factory] = {
    "maml": maml,
    "fomaml": fomaml,
    "reptile": partial(reptile, joint=False),
}
PLAIN = [_plain(name, factory) for name, factory in _FINE_TUNERS.items()]
NOISY = [_noisy(name, factory) for name, factory in _FINE_TUNERS.items()]
METRIC = [_metric("matching", matching), _metric("proto", proto)]
BIASED = Method(
    name="biased-regularisation",
    build=_build_biased,
    reads=(*OPTIMIZER, "strength", "inner_lr", "inner_steps", "remat"),
    defaults=_ON_FEATURES | {"train_tasks": 0, "head_lr": 0.03, "inner_lr": 1.0, "inner_steps": 50},
    trunk_defaults=_END_TO_END,
    check=_check_biased,
    fixes_ways=True,
    regression=_ON_TARGETS | {"strength": 1.0},
)
