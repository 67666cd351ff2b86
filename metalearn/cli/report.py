"""`metalearn report`."""

from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import say
from metalearn.runs.settings.setting import setting


@dataclass(frozen=True, kw_only=True)
class Report:
    """Compare finished runs: their scores, and their differences on the same tasks."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    """The runs' folders. The first is the baseline. Those that differ only in seed are grouped."""
    out: str = setting("report", "The folder for the tables, in CSV and LaTeX, and the plots.")
    paired: bool = setting(
        True,
        "Give each run's difference from the first, task by task. --no-paired leaves that out, and "
        "so takes runs that were scored on different tasks.",
    )
    names: tuple[str, ...] | None = setting(
        None, "A name for each row of the table, or for each run. Runs of one name are grouped."
    )
    against: str | None = setting(
        None, "A setting that was swept, such as shots. Each of its values gets a column."
    )

    def execute(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.runs import report
        from metalearn.runs.reports.tables import summarise_comparison

        rows = report(
            self.runs, out=self.out, paired=self.paired, names=self.names, against=self.against
        )
        Console().print(summarise_comparison(rows))
        say(f"Wrote comparison.csv, comparison.tex and the plots to {self.out}.")
