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
    split: str | None = setting(None, "Score only this split's test classes, and not all.")
    ways: int | None = setting(None, "Classes in a task.")
    shots: int | None = setting(None, "Support examples of each class.")
    queries: int | None = setting(None, "Query examples of each class.")
    test_tasks: int | None = setting(None, "Tasks to score.")
    seed: int | None = setting(None, "Seeds the tasks.")
    certify: bool = setting(True, "Certify each task and the environment.")
    delta: float | None = setting(None, "The chance that a certificate is wrong.")
    devices: int = setting(0, "Cores or accelerators to share the tasks; 0 picks them.")
    reading: schema.Reading
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.runs import score
        from metalearn.runs.reports.summary import summarise

        typed.update(data=self.data, out=self.out)
        Console().print(summarise(score(self.run, **typed)))
