"""The rules that turn a classifier's outputs into answers. Each is one file."""

from collections.abc import Mapping

from metalearn.classifiers.decisions.decision import Decision
from metalearn.classifiers.decisions.top_class import Predictions, TopClass
from metalearn.classifiers.decisions.value import PredictedValues, Value
from metalearn.evaluation.problems import Problem

DECISIONS: dict[type, type[Decision]] = {Predictions: TopClass, PredictedValues: Value}
"""Each rule, by the type of its answers."""


def default_decision(problem: Problem, classes: Mapping[str, int]) -> Decision:
    """The rule of `predict`."""
    return (TopClass if problem.has_classes else Value)(problem, classes)
