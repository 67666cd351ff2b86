"""One result in words, for the terminal."""

from rich.console import Group
from rich.text import Text

from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Result


def summarise(result: Result) -> Group:
    """The closing tables: what was measured, and apart from it what is certified."""
    parts = (part for evaluator in EVALUATORS for part in evaluator.show(result))
    return Group(Text(describe_run(result)), *parts)
