"""A comparison of runs as a table, a CSV file and a plot."""

import io
import textwrap
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from metalearn.errors import InputError
from metalearn.evaluation.certificate import round_up
from metalearn.runs.comparison import MEASURES, Row, compare
from metalearn.runs.folder import write_whole
from metalearn.runs.text import printable, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEXT = ("run", "method", "tasks", "measure", "caveat")
_NUMBERS = ("mean", "ci95", "difference", "difference_ci95", "delta", "vacuous_tasks")


def report(
    runs: Sequence[str | PathLike[str]],
    *,
    out: str | PathLike[str] | None = None,
    paired: bool = True,
) -> list[Row]:
    """Does what `metalearn report` does, and returns the rows of its table.

    Each row is one `measure` of one `run`: its `mean` over tasks and the half-width `ci95`. Paired
    rows also have the `difference` from the first run, and `difference_ci95`.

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
            (folder := Path(out).expanduser()).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Can't write to {out}: {error.strerror}. Give another --out."
            ) from error
        write_whole(folder / "comparison.csv", _csv(rows))
        write_whole(folder / "comparison.png", _plot(rows))
    return rows


def summarise_comparison(rows: Sequence[Row]) -> Group:
    """A table for each measure."""
    tasks = dict.fromkeys(row["tasks"] for row in rows)
    parts: list[RenderableType] = [Text(next(iter(tasks)))] if len(tasks) == 1 else []
    for measure, group in _by_measure(rows).items():
        is_paired = any("difference" in row for row in group)
        table = Table(Column(MEASURES[measure], overflow="fold"), "Mean")
        if is_paired:
            table.add_column("Less the first run's")
        for row in group:
            name = f"{printable(row['run'])}: {row['method']}"
            cells = [name if len(tasks) == 1 else f"{name} on {row['tasks']}", _mean(row)]
            table.add_row(*map(Text, cells + [_difference(row)] * is_paired))
        parts += [table, *map(Text, {row["caveat"] for row in group if "caveat" in row})]
    parts.append(Text("A ± is a 95% interval over tasks. It leaves out the luck of training."))
    return Group(*parts)


def _by_measure(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = {name: [row for row in rows if row["measure"] == name] for name in MEASURES}
    return {name: group for name, group in groups.items() if group}


def _mean(row: Row) -> str:
    if row["measure"] == "certificate":
        return f"{round_up(row['mean'])} {_qualifiers(row)}"
    return f"{row['mean']:.1%}" + ("" if row["ci95"] is None else f" ± {row['ci95']:.1%}")


def _qualifiers(row: Row) -> str:
    vacuous = f", {row['vacuous_tasks']} vacuous" * bool(row["vacuous_tasks"])
    return f"at δ = {row['delta']:g}{vacuous}"


def _difference(row: Row) -> str:
    if "difference" not in row:
        return ""
    form, ci95 = ".4f" if row["measure"] == "certificate" else ".2%", row["difference_ci95"]
    return f"{row['difference']:+{form}}" + ("" if ci95 is None else f" ± {ci95:{form}}")


def _csv(rows: Sequence[Row]) -> bytes:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.9f}".rstrip("0").rstrip(".")

    lines = [
        [*(row.get(name, "") for name in _TEXT), *(number(row.get(name)) for name in _NUMBERS)]
        for row in rows
    ]
    write_csv(text := io.StringIO(), [_TEXT + _NUMBERS, *lines])
    return text.getvalue().encode()


def _plot(rows: Sequence[Row]) -> bytes:
    from matplotlib.figure import Figure

    groups, is_paired = _by_measure(rows), any("difference" in row for row in rows)
    heights = [1.1 + 0.45 * len(group) for group in groups.values()]
    figure = Figure(figsize=(11, sum(heights) + 0.5), layout="constrained")
    grid = figure.subplots(
        len(groups), 1 + is_paired, squeeze=False, sharey="row", height_ratios=heights
    )
    for panels, (measure, group) in zip(grid, groups.items(), strict=True):
        _draw_intervals(panels[0], group, "mean", "ci95", title=MEASURES[measure])
        labels = [_label(row) for row in group]
        panels[0].set_yticks(range(len(group)), labels, parse_math=False, fontsize="small")
        panels[0].set_ylim(len(group) - 0.5, -0.5)
        if is_paired:
            panels[1].axvline(0, color="grey", linewidth=1)
            title = "Less the first run's, paired"
            _draw_intervals(panels[1], group, "difference", "difference_ci95", title=title)
    tasks = {row["tasks"] for row in rows}
    subject = tasks.pop() if len(tasks) == 1 else "Runs on different tasks"
    title = textwrap.fill(f"{subject}. Bars are 95% intervals.", 130)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()


def _label(row: Row) -> str:
    name = printable(row["run"])
    qualifiers = f" {_qualifiers(row)}" if row["measure"] == "certificate" else ""
    return f"{name if len(name) <= 40 else '…' + name[-39:]}\n{row['method']}{qualifiers}"


def _draw_intervals(axes: "Axes", rows: Sequence[Row], mean: str, ci95: str, *, title: str) -> None:
    for place, row in enumerate(rows):
        if mean in row:
            axes.errorbar(row[mean], place, xerr=row[ci95], fmt="o", color="C0", capsize=3)
    axes.set_title(title, fontsize="medium")
