"""`metalearn predict`."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import Answers, OwnCode, say
from metalearn.errors import UnfinishedError
from metalearn.runs.settings.setting import setting
from metalearn.text import write_csv

_NOT_TOGETHER = "Each holds by itself. The error is not certified among only the familiar answers."
_MOST_UNCOVERED = 0.1
"""If no guarantee covers more of the inputs than this, none is stated."""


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
    text_column: str = setting("", "The column of texts, if it isn't the one that was fitted.")
    column_types: str = setting("", "What some columns hold, as in size=decimal-comma.")
    skip_damaged: bool = setting(False, "Leave out the images that can't be read, and list them.")
    answers: Answers
    delta: float | None = setting(
        None,
        "The chance that one of those guarantees is wrong. Without it, --coverage and --turn-away "
        "hold on average, and --max-error has the classifier's own δ.",
    )
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.reading import InputOptions
        from metalearn.runs import Classifier
        from metalearn.training import default_devices

        default_devices()
        classifier = Classifier.load(self.classifier, **vars(self.own_code))
        options = {name: getattr(self, name) for name in InputOptions.__dataclass_fields__}
        options |= vars(self.answers) | {"delta": self.delta}
        _, columns, notes = classifier._table(
            self.inputs, gibbs=self.gibbs, seed=self.seed, **options
        )
        rows = zip(*columns.values(), strict=True)
        for line in notes:
            say(line)
        try:
            write_csv(sys.stdout, [list(columns), *rows])
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again.
            raise UnfinishedError(
                f"Can't write the answers: {error.strerror}. Those written are incomplete."
            ) from error
