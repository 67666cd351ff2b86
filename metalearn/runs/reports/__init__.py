"""Results in words, tables and plots: of one run, and of several side by side."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from metalearn.files import local_path


def report(
    runs: Sequence[str | PathLike[str]],
    *,
    out: str | PathLike[str] | None = None,
    paired: bool = True,
    names: Sequence[str] | None = None,
    against: str | None = None,
) -> list[dict[str, Any]]:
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
        paired: Whether to give each run's difference from the first, which needs the same tasks.
        names: The `name` of each row, or else of each run. Runs of one name are then grouped.
        against: A setting that was swept, such as `shots`. Rows also have its `value`, and each
            value has its own baseline. The tables get a column for each, and the plot an axis.

    Raises:
        InputError: If a run isn't finished, or can't be paired.
    """
    # The command's flags are read from this signature, without JAX.
    from metalearn.runs.reports.comparison import compare
    from metalearn.runs.reports.files import write_report
    from metalearn.runs.reports.grouping import cells_of

    against = against and against.replace("-", "_")
    cells = cells_of(runs, names, against)
    rows = compare(cells, "always" if paired else "never", named=bool(names), against=against)
    if out is not None:
        write_report(local_path(out).expanduser(), cells, rows)
    return rows
