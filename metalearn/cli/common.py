"""What the commands share."""

import sys
from dataclasses import dataclass

from metalearn.runs.settings.setting import setting
from metalearn.text import printable


@dataclass(frozen=True, kw_only=True)
class OwnCode:
    """A saved folder imports nothing by itself, so name again what you brought to the run."""

    method: str | None = setting(None, "If the run had a method of your own: its pkg.module:name.")
    trunk: str | None = setting(
        None,
        "If the run had a trunk of your own: its pkg.module:name. If its backbone's folder has "
        "moved: hf:FOLDER.",
    )


@dataclass(frozen=True, kw_only=True)
class Answers:
    """A classifier's guarantees for each answer. They need no refitting."""

    top_k: int | None = setting(
        None, "The column `set` lists so many of the likeliest classes. It has no guarantee."
    )
    coverage: float | None = setting(
        None,
        "The column `set` holds the true class with this probability, such as 0.9. For a "
        "regression, the interval from `lower` to `upper` holds the true value.",
    )
    max_error: float | None = setting(
        None,
        "The column `confident` marks the answers to act on. Their error is certified to be at "
        "most this, such as 0.1.",
    )
    turn_away: float | None = setting(
        None,
        "The column `familiar` is false for an input that is far from every class. At most this "
        "share of those that do belong are turned away, such as 0.05.",
    )


def say(message: str) -> None:
    """Prints a note."""
    print(printable(message), file=sys.stderr)
