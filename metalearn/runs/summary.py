"""A run's result in words, for the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text


def describe_run(result: Mapping[str, Any]) -> str:
    """One line that says what was run on what."""
    settings, data = result["settings"], result["data"]
    name = "".join(letter if letter.isprintable() else "?" for letter in data["name"])
    notes = ["adapted trunk" if settings["adapt_trunk"] else "frozen trunk"]
    if settings["transductive"]:
        notes.append("transductive")
    return (
        f"{result['method']} ({', '.join(notes)}) on {name}{' (synthetic)' * data['synthetic']}: "
        f"{settings['ways']}-way {settings['shots']}-shot, "
        f"{settings['test_tasks']} tasks of {settings['evaluate_on']} classes"
    )


def summarise(result: Mapping[str, Any]) -> Group:
    """The closing table."""
    table = Table("Measured on queries", "Mean", "95% interval")
    for name, label in {
        "accuracy": "Accuracy",
        "prior_accuracy": "Accuracy of the prior alone",
    }.items():
        if name in result:
            mean, ci95 = result[name]["mean"], result[name]["ci95"]
            table.add_row(
                label, f"{mean:.1%}", "needs two tasks" if ci95 is None else f"± {ci95:.1%}"
            )
    return Group(Text(describe_run(result)), table)
