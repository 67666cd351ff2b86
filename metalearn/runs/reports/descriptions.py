"""What a result is about, in words."""

from collections.abc import Mapping
from typing import Any

from metalearn.text import printable


def describe_run(result: Mapping[str, Any]) -> str:
    """One line that says what was run on what."""
    return f"{describe_method(result)} on {describe_tasks(result)}"


def describe_method(result: Mapping[str, Any]) -> str:
    """A run's method and its kind of trunk."""
    settings = result["settings"]
    notes = ["learned trunk" if settings["adapt_trunk"] else "frozen trunk"]
    if settings["trunk"] == "none":
        notes = ["own network" if settings["adapt_trunk"] else "no trunk"]
    if "backbone" in result:
        name, side = result["backbone"]["name"], result["backbone"]["image_size"]
        notes = [f"{name} at {side} pixels" if side else name]
    if settings.get("train_backbone"):
        notes.append("meta-trained")
    if settings["transductive"]:
        notes.append("transductive")
    if "trained_on" in result:
        notes.append(f"trained on {result['trained_on']['name']}")
    return printable(f"{result['method']} ({', '.join(notes)})")


def describe_tasks(result: Mapping[str, Any]) -> str:
    """The tasks that a run was scored on."""
    settings, data = result["settings"], result["data"]
    name = f"{data['name']} (synthetic)" if data["synthetic"] else data["name"]
    tasks = f"{settings['evaluate_on']} tasks"
    if data["classes"][settings["evaluate_on"]]:
        tasks = f"tasks of {settings['evaluate_on']} classes"
    if settings["rotate_classes"]:
        tasks += " and their rotations"
    if data.get("seen_in_training"):
        tasks += f", with {data['seen_in_training']} examples that were trained on"
    shape = f"{settings['ways']}-way {settings['shots']}-shot"
    if "tasks" in data:
        kind = f"{settings['ways']} classes"
        if settings["target_column"]:
            kind = f"regression of {settings['target_column']}"
        shape = f"{kind} from {settings['shots']} examples a {settings['task_column']}"
    return printable(f"{name}: {shape}, {settings['test_tasks']} {tasks}")
