"""Progress bars and notes, on stderr."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from metalearn.text import printable
from metalearn.training.hosts import is_first_host

logger = logging.getLogger(__name__)


def note(message: str) -> None:
    """Logs a routine line, in the first process only."""
    if is_first_host():
        logger.info("%s", printable(message))


@contextmanager
def progress(label: str, done: int, total: int) -> Iterator[Callable[..., None]]:
    """Shows a bar, and yields a function of the steps done and an optional note.

    If nobody is watching, it writes only when routine lines are logged, as on the command line.
    """
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    is_watched = console.is_terminal or console.is_jupyter
    console.quiet = not (is_first_host() and (is_watched or logger.isEnabledFor(logging.INFO)))
    if not console.is_terminal:
        console.print(f"{label}: at {done} of {total}")
    columns = [TextColumn("{task.description:<12}"), BarColumn(20), MofNCompleteColumn()]
    columns += [TimeElapsedColumn(), TimeRemainingColumn(), TextColumn("{task.fields[note]}")]
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
        bar.update(task, completed=total)
