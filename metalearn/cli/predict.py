"""`metalearn predict`."""

import sys
from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import OwnCode, say
from metalearn.runs.settings.schema import setting
from metalearn.text import write_csv


@dataclass(frozen=True, kw_only=True)
class Predict:
    """Predict for new inputs. Writes a CSV of input, label and probability, or value, to stdout."""

    classifier: tyro.conf.Positional[str]
    """The folder that `metalearn adapt` wrote."""
    inputs: str
    """An image, a folder of images, a table of texts or numbers, or an .npz file."""
    gibbs: bool = setting(
        False,
        "Predict each input with its own random draw of the weights: the Gibbs classifier, which "
        "the PAC-Bayes certificate covers. It needs a run of lml, ml-a, ml-am, ml-pl or scratch.",
    )
    seed: int = setting(0, "The random seed of the draws that --gibbs makes.")
    ignore_columns: str = setting("", "Columns of a table to leave out, with commas between them.")
    text_column: str = setting("", "The column of texts to classify, if a table has several.")
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.classifiers import Classifier
        from metalearn.classifiers.decisions import DECISIONS
        from metalearn.training import default_devices

        default_devices()
        classifier = Classifier.load(self.classifier, **vars(self.own_code))
        reading = {"ignore_columns": self.ignore_columns, "text_column": self.text_column}
        outputs = classifier._outputs(
            self.inputs, gibbs=self.gibbs, seed=self.seed, reading=reading
        )
        found = classifier._decision.decide(outputs.names, outputs.outputs)
        if outputs.are_covered:
            for line in classifier.reminder(gibbs=self.gibbs).split("\n"):
                say(line)
        columns = DECISIONS[type(found)].columns(found)
        write_csv(sys.stdout, [list(columns), *zip(*columns.values(), strict=True)])
