"""Progress bars and notes, on stderr."""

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

from metalearn.training.hosts import is_first_host


def notes_console() -> Console:
    """Prints text as it is, and only in the first process."""
    quiet = not is_first_host()
    return Console(
        stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet
    )


@contextmanager
def progress(label: str, done: int, total: int) -> Iterator[Callable[..., None]]:
    """Shows a bar, and yields a function of the steps done and an optional note."""
    if not (console := notes_console()).is_terminal:
        console.print(f"{label}: at {done} of {total}")
    columns = [TextColumn("{task.description:<12}"), BarColumn(20), MofNCompleteColumn()]
    columns += [TimeElapsedColumn(), TimeRemainingColumn(), TextColumn("{task.fields[note]}")]
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
        bar.update(task, completed=total)
