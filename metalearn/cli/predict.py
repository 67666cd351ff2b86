"""`metalearn predict`."""

import sys
from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import OwnCode, say
from metalearn.runs import Classifier
from metalearn.runs.settings.schema import setting
from metalearn.runs.text import write_csv

_ASSUMES = (
    "Each class counts equally in that, and inputs must be like the examples it learned from."
)


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Classify new inputs. Writes a CSV of input, label and probability to stdout."""

    classifier: tyro.conf.Positional[str]
    """The folder that `metalearn adapt` wrote."""
    inputs: str
    """An image, a folder of images, or an .npz file."""
    gibbs: bool = setting(False, "From a PAC-Bayes run: draw weights for each input.")
    seed: int = setting(0, "Seeds those draws.")
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        classifier = Classifier.load(self.classifier, **vars(self.own_code))
        found = classifier.predict(self.inputs, gibbs=self.gibbs, seed=self.seed)
        say(classifier.guarantee(gibbs=self.gibbs))
        if classifier.certificate if self.gibbs else classifier.error_bound is not None:
            say(_ASSUMES)
        probabilities = [f"{value:.6f}" for value in found.probabilities.max(1)]
        rows = zip(found.inputs, found.labels, probabilities, strict=True)
        write_csv(sys.stdout, [("input", "label", "probability"), *rows])
