"""What a classifier needs to know of a decision rule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from metalearn.classifiers.guarantees import HeldOut
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Problem


@dataclass(frozen=True)
class Decision(ABC):
    """A rule from outputs to answers, with its guarantee and its words.

    Attributes:
        problem: What the outputs are for.
        classes: The number of examples of each class, in the order of the outputs.
    """

    problem: Problem
    classes: Mapping[str, int]

    @abstractmethod
    def decide(self, names: list[str], outputs: np.ndarray) -> Any:
        """The answers for some named inputs."""

    @staticmethod
    @abstractmethod
    def columns(answers: Any) -> dict[str, list[str]]:
        """The answers as the columns of a CSV file."""

    @abstractmethod
    def certify(self, scores: HeldOutScores, delta: float, caveat: str) -> HeldOut:
        """The guarantee that the held-out scores give this rule."""

    @abstractmethod
    def claim(self, bound: float) -> str:
        """What such a bound promises, in words."""

    @abstractmethod
    def measured(self, guarantee: HeldOut) -> list[str]:
        """How the rule did on the held-out examples: one line, and then any particulars."""
