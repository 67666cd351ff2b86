"""A comparison of runs as files: tables in CSV and LaTeX, and plots."""

import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from metalearn.errors import InputError
from metalearn.files import check_writable, local_path, write_whole
from metalearn.runs.reports.comparison import Row, compare
from metalearn.runs.reports.grouping import Cell, cells_of
from metalearn.runs.reports.plot import as_png, comparison_figure, curves_figure
from metalearn.runs.reports.tables import LATEX_START, comparison_in_latex
from metalearn.text import write_csv

_FILES = ("comparison.csv", "comparison.tex", "comparison.png", "curves.png")
_COLUMNS = (
    *("run", "method", "tasks", "measure", "caveat"),
    *("mean", "ci95", "difference", "difference_ci95", "delta", "vacuous_tasks", "seeds", "group"),
)
_COLUMNS_IF_USED = ("name", "against", "value", "folds", "missing")


def report(
    runs: Sequence[str | PathLike[str]],
    *,
    out: str | PathLike[str] | None = None,
    paired: bool = True,
    names: Sequence[str] | None = None,
    against: str | None = None,
) -> list[Row]:
    """Compares finished runs, as `metalearn report` does, and returns the rows of its table.

    Each row is one `measure` of one `run`: its `mean` over tasks, and the half-width `ci95` of its
    95% interval. Paired rows also have the `difference` from the first run, and `difference_ci95`.

    Runs that differ only in their seed name their `group`, and are paired with the baseline's run
    of the same seed. Each group's own rows come last, with the number of `seeds`. Their means and
    intervals are across seeds. The `folds` of a cross-validation count as one run, with all their
    tasks.

    Args:
        runs: Folders of finished runs. The first is the baseline.
        out: A folder for `comparison.csv`, `comparison.tex`, `comparison.png` and `curves.png`.
            None writes nothing.
        paired: False gives no differences, and so takes runs that were scored on other tasks.
        names: The `name` of each row, or else of each run. Runs of one name are then grouped.
        against: A setting that was swept, such as `shots`. Rows also have its `value`, and each
            value has its own baseline. The tables get a column for each, and the plot an axis.

    Raises:
        InputError: If a run isn't finished, or can't be paired.
    """
    against = against and against.replace("-", "_")
    cells = cells_of(runs, names, against)
    rows = compare(cells, "always" if paired else "never", named=bool(names), against=against)
    if out is not None:
        write_report(local_path(out).expanduser(), cells, rows)
    return rows


def write_report(folder: Path, cells: Sequence[Cell], rows: Sequence[Row]) -> None:
    """Replaces any earlier report. With no rows, it only removes that."""
    check_replaceable(folder)
    contents = {}
    if rows:
        contents["comparison.csv"] = _csv(rows)
        contents["comparison.tex"] = comparison_in_latex(rows).encode()
        contents["comparison.png"] = as_png(comparison_figure(rows))
        if curves := curves_figure(cells, rows[0].get("against")):
            contents["curves.png"] = as_png(curves)
    for name in _FILES:
        if name in contents:
            write_whole(folder / name, contents[name])
        else:
            (folder / name).unlink(missing_ok=True)


def check_replaceable(folder: Path) -> None:
    """Refuses a folder with a file that a report would replace, and that no report wrote."""
    check_writable(folder / _FILES[0])

    def starts(name: str, start: str) -> bool:
        return (folder / name).is_file() and start.encode() in (folder / name).read_bytes()[:99]

    # A report writes its CSV file first, so that vouches for the plots.
    is_ours = dict.fromkeys(_FILES, starts("comparison.csv", ",".join(_COLUMNS[:5])))
    is_ours["comparison.tex"] = starts("comparison.tex", LATEX_START)
    for name in _FILES:
        if (folder / name).exists() and not is_ours[name]:
            raise InputError(f"{folder / name} isn't a report's. Move it, or give another --out.")


def _csv(rows: Sequence[Row]) -> bytes:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        if 0 < abs(value) < 1e-6:  # A squared error has the units of the user's target.
            return f"{value:.6g}"
        return f"{value:.9f}".rstrip("0").rstrip(".")

    columns = [*_COLUMNS, *(x for x in _COLUMNS_IF_USED if any(x in row for row in rows))]
    lines = [[cell(row.get(name)) for name in columns] for row in rows]
    write_csv(text := io.StringIO(), [columns, *lines])
    return text.getvalue().encode()
