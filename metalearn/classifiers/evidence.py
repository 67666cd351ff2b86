"""What a classifier keeps of its examples, so that a guarantee can be chosen when it predicts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metalearn.classifiers.extent import Extent
from metalearn.evaluation.holdout import HeldOutScores
from metalearn.evaluation.problems import Problem
from metalearn.tasks import PyTree, named_leaves


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Each field is None if the fit didn't give it, or the classifier's format didn't keep it.

    Attributes:
        held_out: The scores of the examples that played no part in the fit, or in choosing it.
        extent: Where the examples lay.
    """

    held_out: HeldOutScores | None = None
    extent: Extent | None = None

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All of it, by the paths that a folder keeps it under."""
        return {name: np.asarray(x, order="C") for name, x in named_leaves(vars(self)).items()}

    @classmethod
    def of(cls, saved: PyTree, problem: Problem) -> Self:
        """From those arrays, as nested dicts."""
        scores = saved.get("held_out")
        kinds = {"extent": Extent}
        others = {name: kind(**saved[name]) for name, kind in kinds.items() if name in saved}
        return cls(held_out=scores and HeldOutScores(problem=problem, **scores), **others)
