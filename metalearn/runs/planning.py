"""From what a user asks for, or from what a folder holds, to a `Plan`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial
from os import PathLike
from typing import Any

from metalearn.backbones import Backbone, load_backbone
from metalearn.backbones.backbone import PREFIX
from metalearn.classifiers.network import FromRun
from metalearn.encoders.backbone import DEFAULT_TRUNK, BackboneRecord
from metalearn.errors import InputError
from metalearn.migrations.runs import without_legacy_words
from metalearn.runs import own_code
from metalearn.runs.folder import RunFolder
from metalearn.runs.methods import METHODS, find_method, with_objective
from metalearn.runs.methods.method import Method, Settings
from metalearn.runs.methods.on_backbones import on_backbone
from metalearn.runs.plan import Plan
from metalearn.runs.records import RunRecord
from metalearn.runs.settings import (
    FIELDS,
    FOLLOWS,
    Config,
    all_checked,
    flag,
    most_of,
    read_config_file,
)
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.sources import Environments, Episodes, Source, find_source
from metalearn.runs.trunks import STARTING_WEIGHTS, TRUNKS, find_trunk

_MOST_JOINT_ROWS = 256

_AS_YOUR_OWN = "give metalearn.backbones.load_backbone(NAME).trunk as a trunk of your own."
_WITH_NOISE = "a noisy method, such as --method noisy-maml"
_NEEDS = {
    "class_means": "--method lml, and Theorem 2 doesn't cover it",
    "class_names": "--method lml, and Theorem 2 doesn't cover it",
    "scratch_prior": "--method scratch and a frozen trunk",
    "centre_tasks": "--method lml, ml-a, ml-am or ml-pl, with stored posteriors",
    "learn_step_sizes": "--method maml or noisy-maml",
    **dict.fromkeys(("noise", "target_bound", "update_penalty", "sgld"), _WITH_NOISE),
}
"""The settings that are too important to ignore, and the methods that have them."""


def resolve(**settings: Any) -> Config:
    """All the settings that a new run would have, with every default filled in.

    It reads no images, and takes the data to be images unless it is given some.

    Args:
        **settings: The arguments of `run`.
    """
    given = checked_arguments(settings)
    given = {name: value for name, value in given.items() if name in FIELDS}
    return new_plan(given, find_source(given) if "data" in given else None).config


def checked_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `run`, over the settings of any `config` file.

    A user's objects stay as they are, and `out` and `reuse` become `RunFolder`s.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    if "config" in given:
        given = without_legacy_words(read_config_file(given.pop("config"))) | given
    kept = {name: _folder(name, given.pop(name)) for name in given.keys() & {"out", "reuse"}}
    for name in ("method", "trunk", "data"):
        if not isinstance(given.get(name, ""), str | PathLike | int | float | list):
            kept[name] = given.pop(name)
    return all_checked(given) | kept


def new_plan(given: Settings, source: Source | None, record: RunRecord | None = None) -> Plan:
    """Fills in the settings that weren't given, and checks them together.

    With no `source`, the data is taken to be images. `record` is that of a run that is resumed.
    """
    earlier = record.settings if record else None
    chosen = {**given, **_fixed_by(source, given)}
    method, own_method = find_method(
        chosen.get("method", "lml"), chosen.get("method_arguments", "")
    )
    method = with_objective(method, chosen.get("objective"))
    if chosen.get("train_backbone"):
        method = on_backbone(method, is_built_in=method in METHODS.values() and not own_method)

    # Each of these overrides the ones before it: the method, the trunk, the problem and the data.
    values = asdict(Config()) | all_checked(method.defaults)
    if source and source.default_trunk and values["trunk"] == Config.trunk:
        values["trunk"] = source.default_trunk
    trunk, own_trunk = find_trunk((values | chosen)["trunk"])
    for role, name in (("method", method.name), ("trunk", trunk.name)):
        if not isinstance(chosen.get(role, ""), str):
            chosen[role] = name
    values |= trunk.defaults
    if is_regression := not problem_type(chosen).has_classes:
        # With no classes to pre-train on, a random trunk is of use only if it is meta-learned.
        values["adapt_trunk"] = not trunk.is_empty and trunk.variables is None
    if (values | chosen)["adapt_trunk"]:
        values |= all_checked(method.trunk_defaults)
    values |= _for_regression(method) if is_regression else {}
    values |= source.defaults if source else {}

    # Then come the defaults that depend on other settings.
    defaults, counts = values | _followers(values | chosen, earlier), {}
    if source and source.task_sizes:
        counts = _real_counts(source, (defaults | chosen)["evaluate_on"], chosen)
        defaults |= _for_real_tasks(source, counts, defaults, method, is_own=bool(own_method))
    defaults |= all_checked(method.derive(defaults | chosen, counts | chosen, earlier))
    if chosen.get("train_backbone") and isinstance(source, Episodes) and not method.fixes_ways:
        defaults["train_ways"] = source.at_most_training_classes(defaults["train_ways"])

    config = Config(**defaults | chosen)
    own = {role: x for role, x in (("method", own_method), ("trunk", own_trunk)) if x}
    backbone = _backbone_loader(trunk.name, config, record.backbone if record else None)
    changed = tuple(name for name in given if chosen[name] != defaults[name])
    plan = Plan(config, method, trunk, own, backbone, changed)
    if trunk.name.startswith(PREFIX) and isinstance(source, Environments):
        raise InputError(f"An hf: trunk needs a data set. For your own tasks, {_AS_YOUR_OWN}")
    check_backbone(plan)
    _check(plan)
    return plan


def saved_plan(
    record: RunRecord | FromRun, where: object, *, method: Any = None, trunk: Any = None
) -> Plan:
    """The plan of a saved run or classifier. It imports only what the caller names."""
    config, found = Config(**record.settings), {}
    if backbone := record.backbone if isinstance(record, RunRecord) else None:
        backbone, trunk = backbone.moved_to(trunk, where), None
    for role, given, table, find in (
        ("method", method, METHODS, partial(find_method, arguments=config.method_arguments)),
        ("trunk", trunk, TRUNKS, find_trunk),
    ):
        name = PREFIX + backbone.name if backbone and role == "trunk" else getattr(config, role)
        if role in record.own:
            found[role] = _same_as_saved(role, name, given, find, record.own[role], where)
        elif not (name in table or (role == "trunk" and name.startswith(PREFIX))):
            raise InputError(f"{where} names a {role} {name!r}, which this release doesn't have.")
        elif given is None or given == name:
            found[role] = find(name)[0]
        else:
            raise InputError(f"{where} has the built-in {role} {name}. Leave out {flag(role)}.")
    try:
        method = with_objective(found["method"], config.objective)
        method = on_backbone(method, is_built_in=True) if config.train_backbone else method
    except InputError as error:
        raise InputError(f"{where} is damaged: {error}") from error
    loader = _backbone_loader(found["trunk"].name, config, backbone)
    return Plan(config, method, found["trunk"], record.own, loader)


def check_backbone(plan: Plan) -> None:
    """Raises `InputError` for settings that can't go with an `hf:` trunk, or without one."""
    config = plan.config
    if plan.trunk.name.startswith(PREFIX):
        if config.adapt_trunk:
            raise InputError(
                f"An hf: trunk is frozen, so leave out --adapt-trunk, or give --train-backbone. To "
                f"adapt one to each task, {_AS_YOUR_OWN}"
            )
        if config.rotate_classes or "autoencoder" in plan.stages:
            raise InputError(
                "A run with an hf: trunk keeps only features, and --rotate-classes and --embedding "
                "autoencoder need the images. Leave them out."
            )
    elif config.train_backbone:
        raise InputError(
            f"--train-backbone needs a backbone, such as --trunk {DEFAULT_TRUNK} for images. To "
            "train another trunk, give --adapt-trunk."
        )
    if config.backbone_blocks and not config.train_backbone:
        raise InputError("--backbone-blocks needs --train-backbone.")
    if config.class_names and not (plan.backbone and plan.backbone.embed_names(()) is not None):
        raise InputError(
            "--class-names needs a backbone that reads text: texts, or images with --trunk "
            "hf:google/siglip-base-patch16-224."
        )


def _backbone_loader(
    trunk: str, config: Config, saved: BackboneRecord | None
) -> Callable[[], Backbone | None]:
    """A folder may have `saved` which backbone it needs."""

    @cache
    def load() -> Backbone | None:
        if not trunk.startswith(PREFIX):
            return None
        if saved is None:
            return load_backbone(trunk, image_size=config.image_size or None, crop=config.crop)
        if saved.viewing.crop != config.crop:
            raise InputError("--crop has changed. Change that back, or give another --out.")
        return saved.moved_to(trunk, "The run").load(config.image_size or None)

    return load


def _same_as_saved(
    role: str, name: str, given: Any, find: Any, saved: own_code.Description, where: object
) -> Any:
    if given is None:
        example = name if ":" in name else "pkg.module:name"
        raise InputError(
            f"{where} was made with your own {role}, {name}, and a saved folder never runs code by "
            f"itself. Give it again: {flag(role)} {example}, or {role}=... in Python."
        )
    found, description = find(given)
    now = {"": given} if description is None else description
    # A finished folder has weights of its own.
    if paths := [path for path in own_code.differing(now, saved) if path != STARTING_WEIGHTS]:
        subject = f"its `{paths[0]}`" if paths[0] else "it"
        raise InputError(
            f"{where} was made with another {role}: {subject} was {saved[paths[0]]} and is now "
            f"{now[paths[0]]}."
        )
    return found


def _folder(name: str, path: Any) -> RunFolder:
    if not (path and isinstance(path, str | PathLike)):
        raise InputError(f"--{name} must be the path of a folder, not {path!r}.")
    return RunFolder(path)


def _fixed_by(source: Source | None, chosen: Settings) -> dict[str, Any]:
    fixed = all_checked(source.fixed_settings if source else {})
    for name, value in fixed.items():
        if name != "data" and chosen.get(name, value) != value:
            raise InputError(
                f"These tasks fix {flag(name)} at {value}, so it can't be {chosen[name]}. "
                "Leave it out."
            )
    return fixed


def _followers(values: Settings, earlier: Settings | None) -> dict[str, Any]:
    horizon = (earlier or {}).get("schedule_steps", max(values["steps"], 1))
    followers = {name: values[leader] for name, leader in FOLLOWS.items()}
    return followers | {"schedule_steps": horizon}


def _check(plan: Plan) -> None:
    config = plan.config
    if unknown := [name for name in plan.method.reads or () if name not in FIELDS]:
        raise InputError(f"{config.method} reads {unknown[0]!r}, and there is no such setting.")
    for name in plan.ignored:
        if name in _NEEDS:
            raise InputError(f"{flag(name)} needs {_NEEDS[name]}.")
    suits_metric = config.unit_length and plan.problem_type.is_balanced and not config.adapt_trunk
    if config.metric and not suits_metric:
        raise InputError(
            "--metric is learned from classes, on frozen features of unit length. It can't go with "
            "--adapt-trunk, --no-unit-length or natural tasks."
        )
    plan.method.check(config)
    if plan.method.fixes_ways and most_of(config.train_ways) != most_of(config.ways):
        raise InputError(
            f"{config.method} learns one head for all tasks, so --train-ways ({config.train_ways}) "
            f"must equal --ways ({config.ways}), or be a range with the same end."
        )


def _for_regression(method: Method) -> Settings:
    """A method's defaults for real targets, if it can take them."""
    if isinstance(method.regression, str):
        able = (name for name, each in METHODS.items() if not isinstance(each.regression, str))
        raise InputError(
            f"{method.name} can't do regression, as {method.regression}. "
            f"Give one of these as --method: {', '.join(able)}."
        )
    return all_checked(method.regression)


def _real_counts(source: Source, scored: str, chosen: Settings) -> dict[str, int]:
    """How many natural tasks there are. Bounds count tasks, so none may be used twice."""
    counts = {}
    for name, part in (("train_tasks", "train"), ("test_tasks", scored)):
        if chosen.get(name, 0) > max(count := len(source.task_sizes[part]), 1):
            raise InputError(
                f"{flag(name)} is {chosen[name]}, but the split has {count} {part} tasks. "
                "Leave it out, to use them all."
            )
        counts[name] = max(count, 1)
    return counts


def _for_real_tasks(
    source: Source, counts: Settings, defaults: Settings, method: Method, *, is_own: bool
) -> dict[str, Any]:
    """Defaults that use all the real tasks. A user's own method keeps a smaller fixed set."""
    suited = {"test_tasks": counts["test_tasks"]}
    if defaults["train_tasks"] and not (is_own and defaults["train_tasks"] < counts["train_tasks"]):
        suited["train_tasks"] = counts["train_tasks"]
    # With no queries, a task's other rows would go to waste.
    if method.meta_trains and not method.reads_queries:
        suited["train_shots"] = min(
            max([*source.task_sizes["train"].values(), 1]), _MOST_JOINT_ROWS
        )
    return suited
