"""Every public name has a docstring, which names no argument that it lacks."""

import ast
import inspect
import re
from dataclasses import fields
from itertools import pairwise

import pytest

import metalearn
from metalearn import reading
from metalearn.learners import query_trained_lml
from metalearn.runs import Config, resolve
from metalearn.runs.settings import schema
from tests.public import public_members, public_names

HELP = {
    field.target.id: " ".join(words.value.value.split())
    for module in (reading, schema)
    for group in ast.parse(inspect.getsource(module)).body
    for field, words in pairwise(getattr(group, "body", []))
    if isinstance(field, ast.AnnAssign) and isinstance(words, ast.Expr)
}


def documented():
    """Each public function, class, method and property, by name."""
    for name, value in public_names():
        if inspect.isroutine(value) or inspect.isclass(value):
            yield name, value
        for member in public_members(value) if inspect.isclass(value) else ():
            yield f"{name}.{member}", getattr(value, member)


def test_every_public_name_has_a_docstring():
    texts = {name: value.__doc__ for name, value in documented()}
    assert {"metalearn.lml", "metalearn.Task", "metalearn.runs.Classifier.load"} <= texts.keys()
    # A dataclass or a NamedTuple that has no docstring is given its signature as one.
    assert [name for name, x in texts.items() if not x or re.fullmatch(r"\w+\(.*\)", x)] == []


def test_no_docstring_explains_an_argument_that_is_not_there():
    for name, value in documented():
        section = re.search(r"^Args:\n((?:    .*\n?)+)", inspect.getdoc(value) or "", re.MULTILINE)
        if section:
            explained = set(re.findall(r"^    \**(\w+):", section[1], re.MULTILINE))
            assert explained <= inspect.signature(value).parameters.keys(), name


def test_every_setting_has_a_sentence_of_help():
    assert HELP.keys() == {field.name for field in fields(Config)}
    assert [name for name, text in HELP.items() if not re.fullmatch(r"(\S+ ){3,}\S+\.", text)] == []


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
