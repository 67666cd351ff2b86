"""A comparison of runs as files: tables in CSV and LaTeX, and plots."""

import io
from collections.abc import Sequence
from pathlib import Path

from metalearn.errors import InputError
from metalearn.files import check_writable, write_whole
from metalearn.runs.reports.comparison import Row
from metalearn.runs.reports.grouping import Cell
from metalearn.runs.reports.plot import as_png, comparison_figure, curves_figure
from metalearn.runs.reports.tables import LATEX_START, comparison_in_latex
from metalearn.text import write_csv

_FILES = ("comparison.csv", "comparison.tex", "comparison.png", "curves.png")
_COLUMNS = (
    *("run", "method", "tasks", "measure", "caveat"),
    *("mean", "ci95", "difference", "difference_ci95", "delta", "vacuous_tasks", "seeds", "group"),
)
_COLUMNS_IF_USED = ("name", "against", "value", "folds", "missing")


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
