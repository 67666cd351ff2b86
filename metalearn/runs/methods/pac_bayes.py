"""The PAC-Bayes methods, and the two baselines that meta-learn nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import optax

from metalearn import bounds
from metalearn.backbones.backbone import PREFIX
from metalearn.errors import InputError
from metalearn.learners import (
    Adaptation,
    Learner,
    LogisticRegression,
    PriorPredictor,
    bound_objective,
    lcc_prior,
    named_prior,
    nearest_mean_prior,
    penalised_loss,
    query_trained_lml,
    theorem_1_objective,
    theorem_2_objective,
    trunk_and_head,
)
from metalearn.learners.logistic import DEFAULT_PENALTY
from metalearn.learners.pac_bayes.baselines import (
    STARTING_HYPER_STD,
    STARTING_WEIGHT_STD,
    ml_a,
    ml_am,
    ml_pl,
    scratch,
)
from metalearn.learners.pac_bayes.lml import lml
from metalearn.learners.pac_bayes.objectives import Objective
from metalearn.learners.pacoh import pacoh
from metalearn.models.network import Model
from metalearn.runs.methods.method import (
    OPTIMIZER,
    Method,
    Settings,
    check_fixed_tasks,
    check_trunk,
    meta_optimizer,
    schedule,
    tasks_per_step,
)
from metalearn.runs.methods.on_backbones import SHARPNESS
from metalearn.runs.settings import Config, names_in, schema
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import TaskMap

# A step on a trunk costs far more than one on a head, so there are fewer, on smaller batches.
_ON_TRUNKS = {"steps": 1200, "task_batch": 8, "batch_size": 32, "adapt_steps": 100}
_ON_TARGETS = {"head_lr": 0.01, "adapt_head_lr": 0.03, "adapt_penalty": 10.0, "task_penalty": 10.0}
_NEEDS_CLASSES = "it predicts a prior for each class, from that class's examples"
_STARTING_NOISE = {"weight_std": STARTING_WEIGHT_STD, "hyper_std": STARTING_HYPER_STD}
_PRIOR = ("class_means", "class_names")
_CENTRING = ("centre_tasks", "centre_steps")
_POSTERIOR = (
    *("objective", "weight_std", "batch_size", "transductive"),
    *("schedule", "adapt_steps", "adapt_head_lr", "adapt_trunk_lr"),
)
"""The settings that `_posterior_options` always reads."""


class _Goal(NamedTuple):
    """One value of `--objective`."""

    name: str
    build: Callable[[Config], Objective]
    reads: tuple[str, ...]


_PENALISED = _Goal(
    "penalised",
    lambda config: penalised_loss(
        task_penalty=config.task_penalty, hyper_penalty=config.hyper_penalty
    ),
    ("task_penalty", "hyper_penalty", "centre_penalty", "adapt_penalty"),
)


def _weighted(name: str, objective: Callable[..., Objective], *arguments: Any) -> _Goal:
    def build(config: Config) -> Objective:
        return objective(*arguments, complexity_weight=config.complexity_weight)

    return _Goal(name, build, ("complexity_weight",))


def _with_posteriors(
    name: str,
    factory: Callable[..., Learner],
    goal: _Goal,
    *,
    defaults: Settings | None = None,
    reads: tuple[str, ...] = (),
    least_tasks: int = 1,
    regression: Settings | None = None,
) -> Method:
    """A method that stores a posterior for each training task, or solves it for a fresh one."""
    is_localised = factory is lml

    def build(config: Config, model: Model, map_tasks: TaskMap) -> Learner:
        # A stored posterior is in one step of each epoch, and its schedule counts only those.
        epochs = config.schedule_steps // max(config.train_tasks // tasks_per_step(config), 1)
        return factory(
            model,
            meta_optimizer(config, config.schedule_steps),
            posterior_optimizer=meta_optimizer(config, epochs),
            objective=goal.build(config),
            num_tasks=config.train_tasks or None,
            nominal_tasks=max(config.schedule_steps, least_tasks) * config.task_batch,
            hyper_std=config.hyper_std,
            shared_trunk=config.train_backbone and model is not None,
            map_tasks=map_tasks,
            **_posterior_options(config),
            **({"prior_predictor": _localised_prior(config)} if is_localised else {}),
        )

    def check(config: Config) -> None:
        if 0 < config.train_tasks < least_tasks:
            raise InputError(f"{name} needs --train-tasks of at least {least_tasks}, or 0.")
        if 0 < config.centre_tasks < least_tasks:
            raise InputError(f"{name} needs --centre-tasks of at least {least_tasks}.")
        if is_localised and goal.name == "theorem" and config.coder != "non-negative":
            raise InputError(
                "--objective theorem trains lml on its paper's Theorem 2, which needs codes of "
                "known diameter. Add --coder non-negative."
            )
        if goal.name == "theorem" and isinstance(config.train_ways, str) and is_localised:
            raise InputError("Theorem 2 has one number of classes. Give one as --train-ways.")
        _check_frozen(config)

    return Method(
        name=name,
        build=build,
        reads=(*OPTIMIZER, *_POSTERIOR, "hyper_std", *_CENTRING, *goal.reads, *reads),
        defaults={"objective": goal.name, **(defaults or {})},
        trunk_defaults=_ON_TRUNKS,
        derive=_derive_fresh,
        check=check,
        reads_codes=is_localised,
        reads_queries=False,
        fixes_ways=not is_localised,
        regression=_NEEDS_CLASSES if is_localised else _ON_TARGETS | dict(regression or {}),
    )


def _localised_prior(config: Config) -> PriorPredictor:
    if config.train_backbone:
        return lcc_prior(class_means=True, scale=SHARPNESS)
    coded = lcc_prior(class_means=config.class_means)
    return named_prior(coded) if config.class_names else coded


def _build_on_queries(config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    return query_trained_lml(
        meta_optimizer(config, config.schedule_steps),
        task_penalty=config.adapt_penalty,
        prior_predictor=_localised_prior(config),
        map_tasks=map_tasks,
        **_posterior_options(config),
    )


def _check_on_queries(config: Config) -> None:
    if config.train_queries == 0:
        raise InputError("--objective queries needs --train-queries of at least 1.")
    _check_frozen(config)


def _build_scratch(config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    # The scale matters only once the head is adapted, and suits unit-length features.
    predictor = nearest_mean_prior(scale=5.0) if config.scratch_prior == "nearest-mean" else None
    return scratch(model, prior_predictor=predictor, **_posterior_options(config))


def _derive_fresh(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
    """A step on fresh tasks solves its posteriors, so it costs far more, and fewer are needed."""
    derived = _derive_solver(values, chosen, earlier)
    if values["train_tasks"] or "steps" in chosen:
        return derived
    return {**derived, "steps": 1000, "schedule_steps": (earlier or {}).get("schedule_steps", 1000)}


def _derive_scratch(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
    derived = _derive_solver(values, chosen, earlier)
    # This penalty was chosen with DINOv2-small, on CIFAR-FS's validation classes.
    is_suited = values["trunk"].startswith(PREFIX) and problem_type(values).has_classes
    return {**derived, "adapt_penalty": 0.1} if is_suited else derived


def _derive_solver(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
    """A penalised head is strongly convex. A run that began with Adam keeps it."""
    is_convex = values["objective"] in {"penalised", "queries"} and not values["adapt_trunk"]
    began_with_adam = (earlier or {}).get("adapt_head_lr") == Config.adapt_head_lr
    is_solved = is_convex and problem_type(values).has_classes and not began_with_adam
    return {"adapt_head_lr": 0.0} if is_solved else {}


def _check_frozen(config: Config) -> None:
    if config.adapt_trunk and (config.class_means or config.objective == "queries"):
        raise InputError(
            "--class-means and --objective queries need a frozen trunk. Leave out --adapt-trunk."
        )
    has_class_means = problem_type(vars(config)).has_classes and not config.adapt_trunk
    if config.scratch_prior != "zero" and not has_class_means:
        raise InputError("--scratch-prior nearest-mean needs a frozen trunk, and classes.")
    check_trunk(config)


def _posterior_options(config: Config) -> dict[str, Any]:
    rates = config.adapt_trunk_lr, config.adapt_head_lr
    trunk, head = (optax.adam(schedule(config, rate, config.adapt_steps)) for rate in rates)
    penalised = config.objective == "penalised"
    adaptation = Adaptation(
        steps=config.adapt_steps,
        optimizer=trunk_and_head(trunk=trunk, head=head) if config.adapt_head_lr else None,
        objective=penalised_loss(task_penalty=config.adapt_penalty) if penalised else None,
    )
    return {
        "weight_std": config.weight_std,
        "batch_size": config.batch_size or None,
        "transductive": config.transductive,
        "adaptation": adaptation,
        "loss": problem_type(vars(config)).training_loss,
    }


def _by_objective(default: Method, *others: Method) -> Method:
    return replace(default, objectives={each.defaults["objective"]: each for each in others})


def _ml_am(objective: str, bound: Callable[..., Any]) -> Method:
    goal, defaults = _weighted(objective, bound_objective, bound), {"complexity_weight": 3.0}
    return _with_posteriors(
        "ml-am", ml_am, goal, defaults=_STARTING_NOISE | defaults, least_tasks=2
    )


LML = _by_objective(
    _with_posteriors("lml", lml, _PENALISED, reads=_PRIOR),
    _with_posteriors("lml", lml, _weighted("theorem", theorem_2_objective)),
    Method(
        name="lml",
        build=_build_on_queries,
        reads=(*OPTIMIZER, *_POSTERIOR, "adapt_penalty", *_PRIOR),
        defaults={
            "objective": "queries",
            "train_tasks": 0,
            "task_batch": 8,
            "steps": 600,
            "head_lr": 0.01,
            "adapt_penalty": 3.0,
        },
        derive=_derive_solver,
        check=_check_on_queries,
        reads_codes=True,
        regression=_NEEDS_CLASSES,
    ),
)
ML_A = _by_objective(
    _with_posteriors("ml-a", ml_a, _PENALISED),
    _with_posteriors("ml-a", ml_a, _weighted("theorem", theorem_1_objective)),
)
ML_AM = _by_objective(
    _ml_am("mcallester", bounds.ml_am_mcallester), _ml_am("seeger", bounds.ml_am_seeger)
)
ML_PL = _with_posteriors(
    "ml-pl",
    ml_pl,
    _weighted("pentina-lampert", bound_objective, bounds.ml_pl),
    defaults=_STARTING_NOISE | {"complexity_weight": 0.003},
    regression={"complexity_weight": 0.03},
)
SCRATCH = Method(
    name="scratch",
    build=_build_scratch,
    reads=(*_POSTERIOR, "adapt_penalty", "scratch_prior"),
    defaults={"objective": "penalised"},
    trunk_defaults=_ON_TRUNKS,
    derive=_derive_scratch,
    check=_check_frozen,
    meta_trains=False,
    reads_queries=False,
    regression=_ON_TARGETS | {"adapt_penalty": 1.0},
)


def _build_pacoh(config: Config, model: Model, map_tasks: TaskMap) -> Learner:
    return pacoh(
        optax.adam(schedule(config, config.head_lr, config.schedule_steps)),
        num_tasks=config.train_tasks,
        batch_size=config.batch_size or None,
        map_tasks=map_tasks,
        **{name: getattr(config, name) for name in names_in(schema.Pacoh)},
    )


def _check_pacoh(config: Config) -> None:
    if problem_type(vars(config)).has_classes:
        raise InputError(
            "pacoh does regression. Give --target-column and --task-column, or another --method."
        )
    if config.adapt_trunk:
        raise InputError("pacoh learns no trunk. Give it a table, or images and an hf: --trunk.")
    check_fixed_tasks(config, "weighs its tasks against a hyperprior")


PACOH = Method(
    name="pacoh",
    build=_build_pacoh,
    reads=("schedule", "schedule_steps", "head_lr", "batch_size", *names_in(schema.Pacoh)),
    defaults={"steps": 1000, "head_lr": 0.02, "batch_size": 64},
    check=_check_pacoh,
    reads_queries=False,
)


def _check_logistic(config: Config) -> None:
    if config.adapt_trunk or config.transductive:
        raise InputError(
            "logistic reads frozen features. Leave out --adapt-trunk and --transductive."
        )


LOGISTIC = Method(
    name="logistic",
    build=lambda config, model, map_tasks: LogisticRegression(config.adapt_penalty),
    reads=("adapt_penalty",),
    defaults={"objective": "cross-entropy", "adapt_penalty": DEFAULT_PENALTY},
    check=_check_logistic,
    meta_trains=False,
    reads_queries=False,
    regression="it predicts classes",
)
