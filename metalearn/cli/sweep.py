"""`metalearn sweep`."""

from dataclasses import dataclass
from typing import Any

import tyro

from metalearn.cli.common import say
from metalearn.errors import UnfinishedError
from metalearn.runs.settings.setting import setting
from metalearn.text import counted


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Make every run of a study, and compare them. Give the same command again to resume."""

    study: tyro.conf.Positional[str]
    """A TOML file of settings, with any [grid], [rows.NAME] and [tune]."""
    out: str
    """The folder for the runs, and for the tables and plots."""
    slurm: bool = setting(False, "Make each run a Slurm job, with the options under [slurm].")

    def execute(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.runs import sweep
        from metalearn.runs.reports.tables import summarise_comparison

        runs, rows = sweep(self.study, out=self.out, slurm=self.slurm)
        if rows:
            Console().print(summarise_comparison(rows))
            say(f"Wrote comparison.csv, comparison.tex and the plots to {self.out}.")
        failed = [run for run in runs if run.failure]
        for run in failed:
            say(f"{run.folder.name}: {run.failure}")
        if failed:
            raise UnfinishedError(
                f"{len(failed)} of {counted(len(runs), 'run')} failed, and the tables lack them. "
                "The same command tries them again."
            )
