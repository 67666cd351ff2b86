"""The record of how a classifier did on labelled inputs, in words and as files."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from metalearn.classifiers.confusion import Confusion
from metalearn.classifiers.folder import write_files
from metalearn.records import json_bytes
from metalearn.text import counted, write_csv


class ClassScore(NamedTuple):
    """How one class did. A share of nothing is 0.

    Attributes:
        precision: The share of the inputs that were taken for it that truly are.
        recall: The share of its inputs that were taken for it.
        f1: The harmonic mean of the two.
        examples: How many inputs it had.
    """

    precision: float
    recall: float
    f1: float
    examples: int


class Check(NamedTuple):
    """One guarantee, beside what was measured.

    Attributes:
        name: What is bounded, in words.
        measured: Its value here, with classes or groups counting as they do in the guarantee. It is
            None if nothing was answered.
        promised: The most that it should be, or None if nothing is promised.
        verdict: `held`, `within chance` if it was exceeded by no more than that explains,
            `exceeded`, or None if there is nothing to compare.
        benefit: What was had in return, such as the share answered, by its name.
        words: All of that, in one line.
    """

    name: str
    measured: float | None
    promised: float | None
    verdict: str | None
    benefit: dict[str, float]
    words: str


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """What `Classifier.score` measured. `str` gives it in words.

    Attributes:
        examples: How many inputs were scored.
        accuracy: The share of them that were right. It is None for a regression.
        mean_squared_error: A regression's, or None.
        classes: Each class's precision, recall and F1, by its name.
        confused: Each true class, predicted class and count of a mistake, from the commonest down.
        checks: Each guarantee, and whether it held.
        notes: Sentences on anything that qualifies these figures.
    """

    examples: int
    accuracy: float | None = None
    mean_squared_error: float | None = None
    classes: dict[str, ClassScore] = field(default_factory=dict)
    confused: list[tuple[str, str, int]] = field(default_factory=list)
    checks: list[Check]
    notes: list[str]
    _confusion: Confusion | None = field(default=None, repr=False)
    _pictures: Callable[[], dict[str, bytes]] = field(default=dict, repr=False)

    def __str__(self) -> str:
        return self._in_words(every=False)

    def details(self) -> str:
        """The same as `str`, but with a line for every class, however many there are."""
        return self._in_words(every=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new folder, with `scores.json` and, for classes, `classes.csv` and pictures.

        Args:
            path: The folder. It must be empty, or not exist yet.
        """
        entries = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        entries["classes"] = {name: x._asdict() for name, x in self.classes.items()}
        entries["checks"] = [check._asdict() for check in self.checks]
        files = {"scores.json": json_bytes(entries), **self._pictures()}
        if self.classes:
            rows = [(x, *(f"{y:.4f}" for y in z[:3]), str(z[3])) for x, z in self.classes.items()]
            write_csv(table := io.StringIO(), [("class", *ClassScore._fields), *rows])
            files["classes.csv"] = table.getvalue().encode()
        write_files(path, files)

    def _in_words(self, *, every: bool) -> str:
        on = f"on {counted(self.examples, 'example')}"
        if self._confusion is None:
            lines = [f"Mean squared error: {self.mean_squared_error:.4g}, {on}."]
        else:
            scores = self.classes.values()
            merits = np.array([x.f1 if x.examples else np.nan for x in scores])
            rows = [
                f"precision {x.precision:.2f}  recall {x.recall:.2f}  F1 {x.f1:.2f}  "
                f"of {x.examples}"
                for x in scores
            ]
            lines = [f"Accuracy: {self.accuracy:.1%}, {on}. Mean F1: {np.nanmean(merits):.3f}.", ""]
            lines += self._confusion.listed(merits, rows, every=every)
            lines += self._confusion.most_confused()
        if self.checks:
            lines += ["", "Guarantees:", *(f"  {check.words}" for check in self.checks)]
        return "\n".join([*lines, "", *self.notes]).strip()
