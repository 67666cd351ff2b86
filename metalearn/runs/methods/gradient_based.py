"""The gradient-based and metric methods. On a frozen trunk, a classifier learns an `Adapter`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from metalearn.errors import InputError
from metalearn.learners import GradientLearner, InnerLoop
from metalearn.learners.gradient_based.anil import anil
from metalearn.learners.gradient_based.biased_regularisation import (
    biased_regularisation,
    biased_ridge,
)
from metalearn.learners.gradient_based.comparing import matching, proto
from metalearn.learners.gradient_based.imaml import imaml
from metalearn.learners.gradient_based.maml import fomaml, maml, reptile
from metalearn.learners.gradient_based.proto_maml import proto_maml
from metalearn.learners.gradient_based.r2d2 import r2d2
from metalearn.models import Adapter
from metalearn.models.network import Model
from metalearn.runs.methods.method import OPTIMIZER, Method, check_trunk, meta_optimizer
from metalearn.runs.methods.on_backbones import SHARPNESS, OfLength
from metalearn.runs.settings import Config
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
_INNER_LOOP: tuple[str, ...] = ("inner_steps", "test_inner_steps", "inner_lr", "remat")
_INNER_LOOP += ("inner_clip_norm", "clip_examples", "inner_noise")


def _build(
    factory: Factory, config: Config, model: Model, map_tasks: TaskMap, **more: Any
) -> GradientLearner:
    if model is None and problem_type(vars(config)).has_classes:
        model = OfLength.for_run(config) if config.train_backbone else Adapter()
    return factory(
        model,
        meta_optimizer(config, config.schedule_steps),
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
        clip_examples=config.clip_examples,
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
        # Unit features need steps so long that a bias would diverge.
        **({"head_bias": False} if config.train_backbone else {}),
    )


def _build_r2d2(config: Config, model: Model, map_tasks: TaskMap) -> GradientLearner:
    more = {"sharpness": SHARPNESS} if config.train_backbone else {}
    return _build(r2d2, config, model, map_tasks, strength=config.strength, **more)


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


def _check_imaml(config: Config) -> None:
    if config.inner_lr * config.strength >= 2 and not config.inner_clip_norm:
        raise InputError("imaml's steps diverge unless --inner-lr times --strength is below 2.")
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


def _with_inner_loop(name: str, factory: Factory, *also_reads: str) -> Method:
    return replace(
        _metric(name, factory),
        build=partial(_build_with_inner_loop, factory),
        reads=(*_READS, *_INNER_LOOP, *also_reads),
        fixes_ways=True,
        regression=_ON_TARGETS,
    )


_IMAML, _R2D2 = _with_inner_loop("imaml", imaml, "strength"), _metric("r2d2", r2d2)
GRADIENT_BASED = [
    _with_inner_loop("maml", maml, "learn_step_sizes"),
    _with_inner_loop("fomaml", fomaml),
    # Whether Reptile's sets are joint is up to a run's tasks, as it is for the other methods.
    _with_inner_loop("reptile", partial(reptile, joint=False)),
    _with_inner_loop("anil", anil),
    replace(
        _IMAML,
        build=lambda config, *more: _build_with_inner_loop(
            partial(imaml, strength=config.strength), config, *more
        ),
        defaults={**_IMAML.defaults, "strength": 0.02, "inner_lr": 5.0, "inner_steps": 10},
        trunk_defaults=_END_TO_END | {"strength": 1.0, "inner_steps": 10},
        check=_check_imaml,
        regression=_ON_TARGETS | {"strength": 1.0, "inner_steps": 20},
    ),
    replace(
        _with_inner_loop("proto-maml", proto_maml),
        fixes_ways=False,
        regression="its head starts from each class's mean",
    ),
    replace(
        _R2D2,
        build=_build_r2d2,
        reads=(*_READS, "strength"),
        defaults={**_R2D2.defaults, "head_lr": 3e-3},
        regression="it fits one-hot labels",
    ),
    _metric("matching", matching),
    _metric("proto", proto),
    Method(
        name="biased-regularisation",
        build=_build_biased,
        reads=(*OPTIMIZER, "strength", "inner_lr", "inner_steps", "remat"),
        defaults=_ON_FEATURES
        | {"train_tasks": 0, "head_lr": 0.03, "inner_lr": 1.0, "inner_steps": 50},
        trunk_defaults=_END_TO_END,
        check=_check_biased,
        fixes_ways=True,
        regression=_ON_TARGETS | {"strength": 1.0},
    ),
]
