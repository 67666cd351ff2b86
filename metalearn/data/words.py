"""Lists and counts, as messages write them."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 8) -> str:
    """Some names for a message, and a count of the others."""
    names = list(names)
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    """Such as `1 class` or `1,200 classes`."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
