"""`metalearn run`."""

from dataclasses import dataclass
from typing import Any

from metalearn.runs.settings import names_in, schema
from metalearn.runs.settings.setting import setting


@dataclass(frozen=True, kw_only=True)
class _Hosts:
    """For a run in several processes."""

    distributed: bool = setting(False, "Join the other processes of a Slurm job or a TPU pod.")
    coordinator: str | None = setting(
        None, "To join processes by hand, in place of --distributed: the first one's HOST:PORT."
    )
    processes: int | None = setting(None, "With --coordinator: the number of processes.")
    process_id: int | None = setting(None, "With --coordinator: this process's number, from 0.")


@dataclass(frozen=True, kw_only=True)
class Run(schema.Main):
    """Meta-train, then learn and score new tasks. Give the same command again to resume."""

    out: str | None = setting(None, "The folder for the run's checkpoints and results. Required.")
    config: str | None = setting(None, "A TOML file of these settings. Flags override it.")
    reuse: str | None = setting(
        None,
        "Another run's folder. Its finished trunk, metric, auto-encoder and anchors are copied and "
        "not trained again, where their settings match.",
    )
    details: bool = setting(False, "End with every table and term, and not with a summary.")
    data: schema.Data
    reading: schema.ReadingOptions
    tasks: schema.Tasks
    trunk: schema.Trunk
    pretraining: schema.Pretraining
    metric: schema.Metric
    coding: schema.Coding
    meta_training: schema.MetaTraining
    learning: schema.Learning
    pac_bayes: schema.PacBayes
    pacoh: schema.Pacoh
    centring: schema.Centring
    adaptation: schema.Adaptation
    inner_loop: schema.InnerLoop
    noise: schema.Noise
    guarantees: schema.Guarantees
    machine: schema.Machine
    hosts: _Hosts

    @property
    def joins_others(self) -> bool:
        """Whether this is one of several processes."""
        return self.hosts != _Hosts()

    def execute(self, typed: dict[str, Any]) -> None:
        from rich.console import Console

        from metalearn.cli.launch import join_processes
        from metalearn.runs import run
        from metalearn.runs.planning import checked_arguments
        from metalearn.runs.reports.one_run import closing_words
        from metalearn.training.hosts import is_first_host

        if self.joins_others:
            join_processes(self.hosts.coordinator, self.hosts.processes, self.hosts.process_id)
        settings = {x: typed[x] for x in typed if x not in {"details", *names_in(_Hosts)}}
        result, folder = run(**settings), checked_arguments(settings)["out"]
        words = closing_words(result, str(folder.path), details=self.details)
        Console(quiet=not is_first_host()).print(words)
