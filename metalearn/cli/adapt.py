"""`metalearn adapt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from metalearn.runs.settings import schema
from metalearn.runs.settings.schema import setting
from metalearn.runs.text import printable


@dataclass(frozen=True, kw_only=True)
class Adapt:
    """Learn a classifier from your own examples, and say how well it will do."""

    run: tyro.conf.Positional[str | None] = None
    """A finished run to start from. With none, images go through a pre-trained backbone."""
    support: str
    """The labelled examples: a folder for each class, a table, or an .npz file."""
    out: str
    """A new folder for the classifier."""
    trunk: str | None = setting(
        None,
        "With no run: the backbone, as hf:NAME or hf:FOLDER; by default hf:facebook/dinov2-small. "
        "With one: its trunk again, if that was your own.",
    )
    image_size: int | None = setting(None, "With no run: smaller is faster, and less accurate.")
    delta: float | None = setting(None, "The chance that the bound is wrong: 0.05, or the run's.")
    seed: int = setting(0, "Seeds the split and the fit. The best of several is not certified.")
    certify: bool = setting(True, "Without a bound, all the examples are fitted.")
    forecast: bool = setting(
        False,
        "Fit all the examples, and bound the error from a run's other tasks, if yours is alike.",
    )
    details: bool = setting(False, "Also print each certificate's terms, in the theory's words.")
    certify_head_only: bool = setting(False, "Hold an adapted trunk fixed; as in the run.")
    method: str | None = setting(None, "The run's method again, if that was your own.")
    loss_cap: float | None = setting(
        None, "For regression's bound: the most that a squared error counts for."
    )
    reading: schema.Reading

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.runs import adapt
        from metalearn.runs.classifiers.pictures import NAMES
        from metalearn.training import default_devices

        default_devices()
        typed.update(support=self.support, out=self.out)
        typed.pop("details", None)
        classifier = adapt(self.run, **typed)
        lines = str(classifier).split("\n")
        if self.details:
            lines += classifier.details().split("\n")
        lines.append(f"Saved the classifier in {self.out}.")
        if pictures := [name for name in NAMES if Path(self.out, name).expanduser().exists()]:
            lines[-1] += f" To see where it errs, open {' and '.join(pictures)} there."
        print(*map(printable, lines), sep="\n")
