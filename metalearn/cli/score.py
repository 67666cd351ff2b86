"""`metalearn score`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from metalearn.cli.common import Answers, OwnCode
from metalearn.errors import InputError
from metalearn.runs.settings import flag, names_in, schema
from metalearn.runs.settings.setting import setting
from metalearn.text import printable


@dataclass(frozen=True, kw_only=True)
class Score:
    """Score a classifier or a finished run on other data, and check its guarantees."""

    run: tyro.conf.Positional[str]
    """The folder of a classifier or a run. It is only read. Other settings default to its own."""
    data: str
    """Labelled examples that are new to it. Images are brought to its size."""
    out: str | None = None
    """A folder for the scores and plots. A run needs one, which `metalearn report` takes."""
    details: bool = setting(
        False, "List every class of a classifier, or every table and term of a run."
    )
    answers: Answers
    split: str | None = setting(
        None,
        "Score only the test classes of this split, as `metalearn run` names it. By default all "
        "the classes are scored.",
    )
    ways: int | None = setting(None, "The number of classes in a task.")
    shots: int | None = setting(None, "The examples that a task learns from, for each class.")
    queries: int | None = setting(
        None, "The further examples that a task is scored on, for each class."
    )
    test_tasks: int | None = setting(None, "The number of tasks to score.")
    seed: int | None = setting(None, "The random seed of the tasks.")
    certify: bool = setting(
        True,
        "Give certificates: bounds on the error that hold with a stated probability, for each task "
        "and for tasks to come.",
    )
    delta: float | None = setting(None, "The chance that a certificate is wrong.")
    devices: int = setting(
        0,
        "The number of CPU cores or accelerators that share the tasks. 0 takes all the "
        "accelerators, or up to eight cores.",
    )
    reading: schema.ReadingOptions
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.classifiers.folder import is_classifier

        typed = {name: x for name, x in typed.items() if name not in {"data", "out"}}
        if is_classifier(Path(self.run).expanduser()):
            self._score_classifier(typed)
        else:
            self._score_run(typed)

    def _score_classifier(self, typed: dict[str, Any]) -> None:
        from metalearn.classifiers.folder import check_vacant
        from metalearn.runs import Classifier
        from metalearn.training import default_devices

        options = {*vars(self.answers), "delta", *names_in(schema.ReadingOptions)}
        if others := typed.keys() - options - {"details", *vars(self.own_code)}:
            raise InputError(f"{flag(min(others))} is for a run, and {self.run} is a classifier.")
        if self.out is not None:
            check_vacant(self.out)
        default_devices()
        classifier = Classifier.load(self.run, **vars(self.own_code))
        found = classifier.score(self.data, **{x: typed[x] for x in typed.keys() & options})
        lines = (found.details() if self.details else str(found)).split("\n")
        if self.out is not None:
            found.save(self.out)
            lines.append(f"Saved the scores in {self.out}.")
        print(*map(printable, lines), sep="\n")

    def _score_run(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.runs import score
        from metalearn.runs.reports.one_run import closing_words

        if others := typed.keys() & vars(self.answers).keys() - {"coverage"}:
            raise InputError(f"{flag(min(others))} is for a classifier, and {self.run} is none.")
        if self.out is None:
            raise InputError(f"{self.run} is not a classifier. To score a run, give --out too.")
        typed.pop("details", None)
        result = score(self.run, data=self.data, out=self.out, **typed)
        Console().print(closing_words(result, self.out, details=self.details))
