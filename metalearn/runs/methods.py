"""The table of methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from metalearn import bounds
from metalearn.learners import (
    Objective,
    bound_objective,
    penalised_loss,
    theorem_1_objective,
    theorem_2_objective,
)
from metalearn.learners.gradient_based.maml import fomaml, maml
from metalearn.learners.gradient_based.metric import matching, proto
from metalearn.learners.gradient_based.reptile import reptile
from metalearn.learners.pac_bayes.lml import lml
from metalearn.learners.pac_bayes.ml_a import ml_a
from metalearn.learners.pac_bayes.ml_am import STARTING_HYPER_STD, STARTING_WEIGHT_STD, ml_am
from metalearn.learners.pac_bayes.ml_pl import ml_pl
from metalearn.runs import builders
from metalearn.runs.config import Config


@dataclass(frozen=True, kw_only=True)
class Method:
    """One entry of the table.

    Attributes:
        build: Makes the learner.
        objectives: The values that `--objective` may take. The first is the default.
        defaults: Settings that differ from `Config`'s.
        trunk_defaults: Further ones, for when the method learns the trunk.
        former_defaults: Those of earlier releases. A run that has one keeps it when it resumes.
        meta_trains: Whether there is anything to meta-learn.
        least_tasks: The smallest fixed set of training tasks it needs. 0 allows fresh episodes.
        reads_codes: Whether it needs anchors.
        reads_queries: Whether it trains on queries, if its tasks have any.
        fixes_ways: Whether it must be trained with as many ways as it is tested with.
        noisy: Whether it has information-theoretic bounds.
    """

    build: builders.Builder
    objectives: tuple[str, ...]
    defaults: dict[str, Any] = field(default_factory=dict)
    trunk_defaults: dict[str, Any] = field(default_factory=dict)
    former_defaults: dict[str, Any] = field(default_factory=dict)
    meta_trains: bool = True
    least_tasks: int = 0
    reads_codes: bool = False
    reads_queries: bool = False
    fixes_ways: bool = False
    noisy: bool = False


# A step on a trunk costs far more than one on a head, so there are fewer, on smaller batches.
_POSTERIORS_ON_TRUNKS = {"steps": 1200, "task_batch": 8, "batch_size": 32, "adapt_steps": 100}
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
STARTING_NOISE = {"weight_std": STARTING_WEIGHT_STD, "hyper_std": STARTING_HYPER_STD}
_ON_FEATURES = {"steps": 1000, "task_batch": 50, "trunk_lr": 4e-3, "head_lr": 1e-4}


def _pac_bayes(
    factory: Any, objectives: Mapping[str, Callable[[Config], Objective]], **traits: Any
) -> Method:
    traits.setdefault("least_tasks", 1)
    return Method(
        build=builders.pac_bayes(factory, objectives),
        objectives=tuple(objectives),
        trunk_defaults=_POSTERIORS_ON_TRUNKS,
        **traits,
    )


def _penalised(config: Config) -> Objective:
    return penalised_loss(task_penalty=config.task_penalty, hyper_penalty=config.hyper_penalty)


def _weighted(
    objective: Callable[..., Objective], *arguments: Any
) -> Callable[[Config], Objective]:
    return lambda config: objective(*arguments, complexity_weight=config.complexity_weight)


def _gradient_based(factory: Any, *, inner_loop: bool = True) -> Method:
    return Method(
        build=builders.gradient_based(factory, inner_loop=inner_loop),
        objectives=("cross-entropy",),
        defaults=_ON_FEATURES | {"adapt_trunk": True, "train_tasks": 0},
        trunk_defaults=_END_TO_END,
        reads_queries=True,
        fixes_ways=inner_loop,
    )


def _noisy(factory: Any) -> Method:
    return replace(
        _gradient_based(factory),
        build=builders.gradient_based(factory, with_noise=True),
        defaults=_ON_FEATURES | {"task_batch": 100, "target_bound": 0.19},
        former_defaults={"task_batch": 50},
        least_tasks=1,
        noisy=True,
    )


# Whether a run's sets are joint is up to its tasks, as it is for the other methods.
_REPTILE = partial(reptile, joint=False)

_LML = _pac_bayes(
    lml, {"penalised": _penalised, "theorem": _weighted(theorem_2_objective)}, reads_codes=True
)

METHODS = {
    "lml": replace(_LML, objectives=(*_LML.objectives, "queries")),
    "ml-a": _pac_bayes(
        ml_a, {"penalised": _penalised, "theorem": _weighted(theorem_1_objective)}, fixes_ways=True
    ),
    "ml-am": _pac_bayes(
        ml_am,
        {
            "mcallester": _weighted(bound_objective, bounds.ml_am_mcallester),
            "seeger": _weighted(bound_objective, bounds.ml_am_seeger),
        },
        defaults=STARTING_NOISE | {"complexity_weight": 3.0},
        least_tasks=2,
        fixes_ways=True,
    ),
    "ml-pl": _pac_bayes(
        ml_pl,
        {"pentina-lampert": _weighted(bound_objective, bounds.ml_pl)},
        defaults=STARTING_NOISE | {"complexity_weight": 0.003},
        fixes_ways=True,
    ),
    "scratch": Method(
        build=builders.no_meta_learning,
        objectives=("penalised",),
        trunk_defaults=_POSTERIORS_ON_TRUNKS,
        meta_trains=False,
    ),
    "maml": _gradient_based(maml),
    "fomaml": _gradient_based(fomaml),
    "reptile": _gradient_based(_REPTILE),
    "noisy-maml": _noisy(maml),
    "noisy-fomaml": _noisy(fomaml),
    "noisy-reptile": _noisy(_REPTILE),
    "matching": _gradient_based(matching, inner_loop=False),
    "proto": _gradient_based(proto, inner_loop=False),
}


_VARIANTS = {
    ("lml", "queries"): replace(
        METHODS["lml"],
        build=builders.on_queries,
        defaults={
            "train_tasks": 0,
            "task_batch": 8,
            "steps": 600,
            "head_lr": 0.01,
            "adapt_penalty": 3.0,
        },
        least_tasks=0,
        reads_queries=True,
    )
}


def find_method(name: str, objective: str | None) -> Method:
    """An entry of the table, or the other learner that an objective makes of it."""
    return _VARIANTS.get((name, objective or ""), METHODS[name])


def method_of(config: Config) -> Method:
    """A run's method."""
    return find_method(config.method, config.objective)


def training_queries(config: Config) -> int:
    """The queries of each class in a training task. With none, the sets are joint."""
    return config.train_queries if method_of(config).reads_queries else 0
