"""The settings that natural tasks and real targets change."""

from typing import Any

from metalearn.errors import InputError
from metalearn.runs.methods import METHODS
from metalearn.runs.methods.method import Method, Settings
from metalearn.runs.settings import all_checked, flag
from metalearn.runs.sources import Data

_MOST_JOINT_ROWS = 256


def for_regression(method: Method) -> Settings:
    """A method's defaults for real targets, if it can take them."""
    if isinstance(method.regression, str):
        able = (name for name, each in METHODS.items() if not isinstance(each.regression, str))
        raise InputError(
            f"{method.name} can't do regression, as {method.regression}. "
            f"Give one of these as --method: {', '.join(able)}."
        )
    return all_checked(method.regression)


def real_counts(data: Data, scored: str, chosen: Settings) -> dict[str, int]:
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


def for_real_tasks(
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
