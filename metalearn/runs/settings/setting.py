"""How a setting is declared."""

from dataclasses import field
from typing import Any


def setting(
    default: Any,
    help: str,
    *,
    trains: str | None = None,
    follows: str | None = None,
    needs: str | None = None,
    **limits: float,
) -> Any:
    """A field.

    Args:
        default: Its value, unless a method has its own.
        help: What `--help` says.
        trains: The stage whose result it changes.
        follows: The setting whose value it takes, unless it is given.
        needs: For a switch that is too important to ignore: the methods that have it, in words.
        **limits: Any of `least`, `above`, `most` and `below`.
    """
    about = {"help": help, "trains": trains, "follows": follows, "needs": needs}
    return field(default=default, metadata=about | limits)
