"""A comparison of runs as a CSV file and a plot."""

import io
from collections.abc import Sequence
from os import PathLike

from metalearn.errors import InputError
from metalearn.files import local_path, write_whole
from metalearn.runs.reports.comparison import Row, compare
from metalearn.runs.reports.plot import draw_comparison
from metalearn.text import write_csv

_COLUMNS = (
    *("run", "method", "tasks", "measure", "caveat"),
    *("mean", "ci95", "difference", "difference_ci95", "delta", "vacuous_tasks", "seeds", "group"),
)


def report(
    runs: Sequence[str | PathLike[str]],
    *,
    out: str | PathLike[str] | None = None,
    paired: bool = True,
) -> list[Row]:
    """Compares finished runs, as `metalearn report` does, and returns the rows of its table.

    Each row is one `measure` of one `run`: its `mean` over tasks, and the half-width `ci95` of its
    95% interval. Paired rows also have the `difference` from the first run, and `difference_ci95`.

    Runs that differ only in their seed name their `group`, and are paired with the baseline's run
    of the same seed. Each group's own rows come last, with the number of `seeds`. Their means and
    intervals are across seeds.

    Args:
        runs: Folders of finished runs. The first is the baseline.
        out: A folder for `comparison.csv` and `comparison.png`. None writes nothing.
        paired: False gives no differences, and so takes runs that were scored on other tasks.

    Raises:
        InputError: If a run isn't finished, or can't be paired.
    """
    rows = compare(runs, paired=paired)
    if out is not None:
        try:
            (folder := local_path(out).expanduser()).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Can't write to {out}: {error.strerror}. Give another --out."
            ) from error
        write_whole(folder / "comparison.csv", _csv(rows))
        write_whole(folder / "comparison.png", draw_comparison(rows))
    return rows


def _csv(rows: Sequence[Row]) -> bytes:
    def cell(value: str | float | None) -> str:
        if isinstance(value, str | None):
            return value or ""
        if 0 < abs(value) < 1e-6:  # A squared error has the units of the user's target.
            return f"{value:.6g}"
        return f"{value:.9f}".rstrip("0").rstrip(".")

    lines = [[cell(row.get(name)) for name in _COLUMNS] for row in rows]
    write_csv(text := io.StringIO(), [_COLUMNS, *lines])
    return text.getvalue().encode()
