"""What the commands share."""

import sys
from dataclasses import dataclass

from metalearn.runs.settings.schema import setting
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


def say(message: str) -> None:
    """Prints a note."""
    print(printable(message), file=sys.stderr)
