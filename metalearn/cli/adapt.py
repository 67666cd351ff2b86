"""`metalearn adapt`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from metalearn.cli.common import OwnCode
from metalearn.runs import adapt
from metalearn.runs.settings.schema import setting
from metalearn.runs.text import printable


@dataclass(frozen=True, kw_only=True)
class Adapt:
    """Learn a classifier from a finished run and your own examples, and certify it."""

    run: tyro.conf.Positional[str]
    """The run's folder."""
    support: str
    """The labelled examples: class folders, or an .npz file."""
    out: str
    """A new folder for the classifier."""
    delta: float | None = setting(None, "The chance that the certificate is wrong; as in the run.")
    seed: int = setting(0, "Seeds the split and the fit. The best of several is not certified.")
    certify: bool = setting(True, "Without a certificate, all the examples are fitted.")
    certify_head_only: bool = setting(False, "Hold an adapted trunk fixed; as in the run.")
    own_code: OwnCode

    def execute(self, typed: dict[str, Any]) -> None:
        typed.update(support=self.support, out=self.out)
        classifier = adapt(self.run, **typed)
        table = Table(Column("Class", overflow="fold"), "Examples")
        for name, size in zip(classifier.class_names, classifier.class_sizes, strict=True):
            table.add_row(Text(printable(name)), str(size))
        console = Console()
        for part in (table, *(Text(printable(line)) for line in str(classifier).split("\n"))):
            console.print(part, soft_wrap=True)
