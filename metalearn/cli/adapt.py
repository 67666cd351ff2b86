"""`metalearn adapt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from metalearn.rendering import REPORT
from metalearn.runs.settings import schema
from metalearn.runs.settings.setting import setting
from metalearn.text import printable


@dataclass(frozen=True, kw_only=True)
class Adapt:
    """Learn a classifier from your own examples, and say how well it will do."""

    run: tyro.conf.Positional[str | None] = None
    """A finished run's folder, to start from. With none, a pre-trained model gives features."""
    support: str | None = None
    """The labelled examples: a folder for each class, a table of texts or numbers, or an .npz."""
    out: str
    """A new folder for the classifier."""
    trunk: str | None = setting(
        None,
        "With no run: the pre-trained model (backbone) that gives the features, as hf:NAME or "
        "hf:FOLDER; by default DINOv2-small for images, and MiniLM for texts. "
        "With a run that had a trunk of your own: its pkg.module:name again.",
    )
    classes: str | None = setting(
        None,
        "In place of --support: a file with a class's name on each line. The classifier goes by "
        "those alone, and has no certificate.",
    )
    class_names: bool = setting(
        True, "Learn from the classes' names too, if the backbone reads text and they help."
    )
    fine_tune: bool = setting(
        False,
        "With no run: adapt the backbone too. It takes minutes, and the same command resumes it.",
    )
    penalty: float | None = setting(
        None,
        "With no run: the price of large weights in the head. By default it is cross-validated.",
    )
    image_size: int | None = setting(
        None,
        "With no run: the side that images are resized to, by default the backbone's own. Smaller "
        "is faster, and less accurate.",
    )
    crop: bool = setting(
        True,
        "With no run: let the backbone keep only the middle of each image, as it was trained to. "
        "--no-crop squeezes all of it into the square.",
    )
    delta: float | None = setting(
        None,
        "The chance that the bound on the error is wrong. By default it is the run's, or 0.05.",
    )
    seed: int = setting(
        0,
        "The random seed of the fit, and of which examples are held out. The best of several seeds "
        "is not certified.",
    )
    certify: bool = setting(
        True,
        "Hold some examples out, to bound the classifier's error. --no-certify fits all of them, "
        "and gives no bound.",
    )
    forecast: bool = setting(
        False,
        "Fit all the examples and, in place of a certificate, forecast the error from the run's "
        "test tasks. That holds only if your task is like those.",
    )
    details: bool = setting(
        False, "Also print each certificate's terms, and exactly what it covers."
    )
    show_examples: bool = setting(
        False,
        "Show the texts, names or pictures of its mistakes in the report. Otherwise the folder "
        "holds none of your examples, and the report gives row numbers.",
    )
    certify_head_only: bool = setting(
        False,
        "For a run with --adapt-trunk: hold the trunk fixed in the PAC-Bayes certificate, which is "
        "quicker. By default it is as in the run.",
    )
    method: str | None = setting(
        None, "For a run with a method of your own: its pkg.module:name again."
    )
    loss_cap: float | None = setting(
        None,
        "For regression: the most that one example's squared error counts for in the bound. By "
        "default it is the run's.",
    )
    reading: schema.ReadingOptions

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.runs import adapt
        from metalearn.training import default_devices

        default_devices()
        typed.update(support=self.support, out=self.out)
        typed.pop("details", None)
        classifier = adapt(self.run, **typed)
        lines = str(classifier).split("\n")
        if self.details:
            lines += classifier.details().split("\n")
        lines.append(f"Saved the classifier in {self.out}. Open {Path(self.out, REPORT)} for more.")
        print(*map(printable, lines), sep="\n")
