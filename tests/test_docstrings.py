"""Every public name has a docstring, which explains each of its arguments or fields."""

import inspect
import re
from dataclasses import dataclass, fields
from typing import Protocol

import flax.linen as nn
import pytest

import metalearn
from metalearn.learners import query_trained_lml
from metalearn.runs import Config, resolve
from tests.surface import member_names, public_names

HELP = {field.name: field.metadata["help"] for field in fields(Config)}


def explained(value):
    """The names under `Args:` or `Attributes:` that have some words beside them."""
    text = inspect.cleandoc(value.__doc__)
    sections = re.findall(r"^(?:Args|Attributes):\n((?:    .*\n?)+)", text, re.MULTILINE)
    return set(re.findall(r"^    \**(\w+): \S", "".join(sections), re.MULTILINE))


def arguments(value):
    """Not those that a class inherits from a library, as a Flax module's `parent` and `name`."""
    ignored = {"self"}
    if inspect.isclass(value):
        if issubclass(value, nn.Module):
            ignored |= {"parent", "name"}
        if issubclass(value, Exception) or Protocol in value.__bases__:
            return set()
    if not callable(value):  # A property.
        return set()
    return {name for name in inspect.signature(value).parameters if name[0] != "_"} - ignored


def faults(value):
    # A dataclass or a NamedTuple that has no docstring is given its signature as one.
    if not value.__doc__ or re.fullmatch(r"\w+\(.*\)", value.__doc__):
        return ["has no docstring"]
    wanted, found = arguments(value), explained(value)
    unknown = {name for name in found - wanted if not (hasattr(value, name) or name[-1] == "_")}
    return [  # A name with an underscore at its end is one that scikit-learn's `fit` sets.
        *(f"doesn't explain {name}" for name in sorted(wanted - found)),
        *(f"has no {name}" for name in sorted(unknown)),
    ]


def documented():
    """Each public function, class, method and property, by name."""
    for name, value in public_names():
        if inspect.isroutine(value) or inspect.isclass(value):
            yield name, value
        for member in member_names(value) if inspect.isclass(value) else ():
            if hasattr(inspect.getattr_static(value, member), "__get__"):
                yield f"{name}.{member}", getattr(value, member)


def test_every_public_name_explains_each_of_its_arguments():
    checked = {name: faults(value) for name, value in documented() if value is not Config}
    assert {"metalearn.lml", "metalearn.Task", "metalearn.runs.Classifier.load"} <= checked.keys()
    assert [f"{name} {fault}" for name, found in checked.items() for fault in found] == []


def test_every_setting_has_a_sentence_of_help():
    assert [name for name, text in HELP.items() if not re.fullmatch(r"(\S+ ){3,}\S+\.", text)] == []


def test_an_unexplained_or_unknown_argument_is_found():
    def scaled(values, *, scale, shift, **more):
        """Multiplies by `scale`, which is only mentioned.

        Args:
            values: What is multiplied.
            shift:
            offset: It isn't an argument.
            **more: The others.

        Returns:
            scale: This section doesn't count.
        """

    assert faults(scaled) == ["doesn't explain scale", "doesn't explain shift", "has no offset"]


def test_an_unexplained_field_or_a_missing_docstring_is_found():
    @dataclass
    class Point:
        """A point.

        Attributes:
            x: Its first coordinate.
        """

        x: float
        y: float

    @dataclass
    class Bare:
        x: float

    class Folder:
        """A folder."""

        def __init__(self, path):
            self.path = path

    assert faults(Point) == ["doesn't explain y"]
    assert faults(Folder) == ["doesn't explain path"]
    assert faults(Bare) == faults(lambda: None) == ["has no docstring"]


@pytest.mark.parametrize(
    ("settings", "name", "learner", "argument"),
    [
        ({"method": "ml-am"}, "complexity_weight", metalearn.ml_am, "complexity_weight"),
        ({"method": "ml-pl"}, "complexity_weight", metalearn.ml_pl, "complexity_weight"),
        ({"method": "lml"}, "adapt_penalty", metalearn.lml, "task_penalty"),
        ({"method": "ml-a"}, "adapt_penalty", metalearn.ml_a, "task_penalty"),
        ({"objective": "queries"}, "adapt_penalty", query_trained_lml, "task_penalty"),
    ],
)
def test_where_python_and_the_flags_differ_each_gives_the_others_default(
    settings, name, learner, argument
):
    def numbers(text):
        return {float(number) for number in re.findall(r"\b\d+(?:\.\d+)?\b", text)}

    of_the_flag = getattr(resolve(**settings), name)
    of_python = inspect.signature(learner).parameters[argument].default
    entry = re.search(rf"^    {argument}: .*(\n        .*)*", inspect.getdoc(learner), re.MULTILINE)
    assert of_the_flag != of_python
    assert of_the_flag in numbers(" ".join(entry[0].split()).partition("command line")[2])
    assert of_python in numbers(HELP[name].partition("Python")[2])
