"""`metalearn score`."""

from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import OwnCode
from metalearn.runs.settings import schema
from metalearn.runs.settings.schema import setting


@dataclass(frozen=True, kw_only=True)
class Score:
    """Score a finished run on other data. Settings that aren't given are the run's."""

    run: tyro.conf.Positional[str]
    """The run's folder. It is only read."""
    data: str
    """The other data, as for `metalearn run`. Images are brought to the run's size."""
    out: str
    """A folder for the scores, which `metalearn report` takes."""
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
    reading: schema.Reading
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.runs import score
        from metalearn.runs.evaluators.results import summarise

        typed.update(data=self.data, out=self.out)
        Console().print(summarise(score(self.run, **typed)))
