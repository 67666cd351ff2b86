"""From what a user asks for, or from what a folder holds, to a `Plan`."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, Self

from metalearn.backbones.backbone import PREFIX
from metalearn.classifiers.networks import FromRun
from metalearn.errors import InputError
from metalearn.migrations import runs as migrations
from metalearn.runs import own_code
from metalearn.runs.folder import RunFolder
from metalearn.runs.inputs import inputs_for
from metalearn.runs.methods import METHODS, find_method, with_objective
from metalearn.runs.methods.method import Method, Settings
from metalearn.runs.plan import Plan
from metalearn.runs.records import RunRecord
from metalearn.runs.settings import FIELDS, Config, all_checked, flag, most_of, read_config_file
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.sources import Data, Environments, find_data
from metalearn.runs.trunks import TRUNKS, find_trunk

_MOST_JOINT_ROWS = 256

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    """The arguments of `run`, sorted.

    Attributes:
        chosen: The settings, each one checked.
        objects: Any `method`, `trunk` and `data` that were given as objects.
        folders: Any `out` and `reuse`. They aren't saved, as a run must be free to move.
    """

    chosen: dict[str, Any]
    objects: dict[str, Any]
    folders: dict[str, RunFolder]

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Reads any `config` file, which the other arguments override."""
        given = {name: value for name, value in arguments.items() if value is not None}
        given = (read_config_file(given.pop("config")) if "config" in given else {}) | given
        folders = {name: _folder(name, given.pop(name)) for name in ("out", "reuse") & given.keys()}
        objects = {
            name: given.pop(name)
            for name in ("method", "trunk", "data")
            if not isinstance(given.get(name, ""), str | PathLike | int | float | list)
        }
        return cls(all_checked(given), objects, folders)

    def resuming(self, earlier: RunRecord | None) -> Self:
        """The same request, with any defaults that have changed since the `earlier` run began."""
        if earlier is None:
            return self
        return self._replace(chosen=migrations.resumed_settings(earlier.settings, self.chosen))


def new_plan(request: Request, data: Data | None, record: RunRecord | None = None) -> Plan:
    """Fills in the settings that weren't chosen, and checks them together.

    Args:
        request: What the user asks for.
        data: What it is run on. None takes that to be images.
        record: The record of the run that is resumed.
    """
    earlier, saved_backbone = (record.settings, record.backbone) if record else (None, None)
    chosen = request.chosen | _fixed_by(data, request.chosen)
    choice = request.objects.get("method", chosen.get("method", "lml"))
    method, own_method = find_method(choice, chosen.get("method_arguments", ""))
    method = with_objective(method, chosen.get("objective"))
    values = asdict(Config()) | all_checked(method.defaults)
    if data and data.default_trunk and values["trunk"] == Config.trunk:
        values["trunk"] = data.default_trunk
    trunk, own_trunk = find_trunk(request.objects.get("trunk", (values | chosen)["trunk"]))
    values |= trunk.defaults
    if is_regression := not problem_type(chosen).has_classes:
        # With no classes to pre-train on, a random trunk is of use only if it is meta-learned.
        values["adapt_trunk"] = not trunk.is_empty and trunk.variables is None
    if (values | chosen)["adapt_trunk"]:
        values |= all_checked(method.trunk_defaults)
    values |= _for_regression(method) if is_regression else {}
    values |= data.defaults if data else {}
    names = {"method": method.name, "trunk": trunk.name}
    chosen |= {role: names[role] for role in names.keys() & request.objects}

    defaults = values | _followers(values | chosen, earlier)
    counts = {}
    if data and data.task_sizes:
        counts = _real_counts(data, (defaults | chosen)["evaluate_on"], chosen)
        defaults |= _for_real_tasks(data, counts, defaults, method, is_own=bool(own_method))
    defaults |= all_checked(method.derive(defaults | chosen, counts | chosen, earlier))
    own = {"method": own_method, "trunk": own_trunk}
    described = {role: description for role, description in own.items() if description}
    changed = tuple(name for name in request.chosen if chosen[name] != defaults[name])
    inputs = inputs_for(trunk.name, config := Config(**defaults | chosen), saved_backbone)
    plan = Plan(config, method, trunk, described, inputs, changed)
    inputs.check(config, plan.stages, has_dataset=not isinstance(data, Environments))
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
    except InputError as error:
        raise InputError(f"{where} is damaged: {error}") from error
    return Plan(
        config,
        method,
        found["trunk"],
        record.own,
        inputs_for(found["trunk"].name, config, backbone),
    )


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
    if changes := own_code.changes(role, own_code.for_opening(description or {"": given}), saved):
        raise InputError(f"{where} was made with another {role}: {'; '.join(changes)}.")
    if own_code.CODE in saved and description[own_code.CODE] != saved[own_code.CODE]:
        logger.warning(
            "The %s's code has changed since %s was made. What that says of its error is about "
            "the old code.",
            role,
            where,
        )
    return found


def _folder(name: str, path: Any) -> RunFolder:
    if not (path and isinstance(path, str | PathLike)):
        raise InputError(f"--{name} must be the path of a folder, not {path!r}.")
    return RunFolder(path)


def _fixed_by(data: Data | None, chosen: Settings) -> dict[str, Any]:
    fixed = all_checked(data.settings if data else {})
    for name, value in fixed.items():
        if name != "data" and chosen.get(name, value) != value:
            raise InputError(
                f"These tasks fix {flag(name)} at {value}, so it can't be {chosen[name]}. "
                "Leave it out."
            )
    return fixed


def _followers(values: Settings, earlier: Settings | None) -> dict[str, Any]:
    leaders = {name: field.metadata["follows"] for name, field in FIELDS.items()}
    horizon = (earlier or {}).get("schedule_steps", max(values["steps"], 1))
    followers = {name: values[leader] for name, leader in leaders.items() if leader}
    return followers | {"schedule_steps": horizon}


def _check(plan: Plan) -> None:
    config = plan.config
    if unknown := [name for name in plan.method.reads or () if name not in FIELDS]:
        raise InputError(f"{config.method} reads {unknown[0]!r}, and there is no such setting.")
    for name in plan.ignored:
        if needs := FIELDS[name].metadata["needs"]:
            raise InputError(f"{flag(name)} needs {needs}.")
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


def _real_counts(data: Data, scored: str, chosen: Settings) -> dict[str, int]:
    """How many natural tasks there are. Bounds count tasks, so none may be used twice."""
    counts = {}
    for name, part in (("train_tasks", "train"), ("test_tasks", scored)):
        if chosen.get(name, 0) > max(count := len(data.task_sizes[part]), 1):
            raise InputError(
                f"{flag(name)} is {chosen[name]}, but the split has {count} {part} tasks. "
                "Leave it out, to use them all."
            )
        counts[name] = max(count, 1)
    return counts


def _for_real_tasks(
    data: Data, counts: Settings, defaults: Settings, method: Method, *, is_own: bool
) -> dict[str, Any]:
    """Defaults that use all the real tasks. A user's own method keeps a smaller fixed set."""
    suited = {"test_tasks": counts["test_tasks"]}
    if defaults["train_tasks"] and not (is_own and defaults["train_tasks"] < counts["train_tasks"]):
        suited["train_tasks"] = counts["train_tasks"]
    # With no queries, a task's other rows would go to waste.
    if method.meta_trains and not method.reads_queries:
        suited["train_shots"] = min(max([*data.task_sizes["train"].values(), 1]), _MOST_JOINT_ROWS)
    return suited


def resolve(**settings: Any) -> Config:
    """All the settings that a new run would have, with every default filled in.

    It reads no images, and takes the data to be images unless it is given some.

    Args:
        **settings: The arguments of `run`.
    """
    request = Request.of(settings)
    has_data = "data" in request.chosen | request.objects
    data = find_data(request.objects.get("data"), request.chosen) if has_data else None
    return new_plan(request, data).config
