"""A comparison of runs as a plot."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from metalearn.plot_labels import plot_labels
from metalearn.runs.reports.comparison import Row, measures
from metalearn.runs.reports.tables import qualifiers, shown_by_measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABEL_WIDTH = 44


def draw_comparison(rows: Sequence[Row]) -> bytes:
    """The bytes of a PNG file."""
    comparison_figure(rows).savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()


def comparison_figure(rows: Sequence[Row]) -> "Figure":
    """A panel for each measure's means and, if it has any, one beside it for the differences."""
    from matplotlib.figure import Figure

    groups = shown_by_measure(rows)
    heights = [1.1 + 0.6 * len(shown) for shown in groups.values()]
    figure = Figure(figsize=(11, sum(heights) + 0.5), layout="constrained")
    grid = figure.add_gridspec(len(groups), 2, height_ratios=heights)
    for place, (measure, shown) in enumerate(groups.items()):
        is_paired = any("difference" in row for row in shown)
        means = figure.add_subplot(grid[place, 0] if is_paired else grid[place, :])
        _draw_intervals(means, shown, "mean", "ci95", title=measures()[measure].label)
        labels, fonts = _labels(shown)
        means.set_yticks(range(len(shown)), labels, parse_math=False, size="small", family=fonts)
        if is_paired:
            differences = figure.add_subplot(grid[place, 1], yticks=[])
            differences.axvline(0, color="grey", linewidth=1)
            title = "Less the first run's, paired"
            _draw_intervals(differences, shown, "difference", "difference_ci95", title=title)
    tasks = {row["tasks"] for row in rows}
    subject = tasks.pop() if len(tasks) == 1 else "Runs on different tasks"
    title = textwrap.fill(f"{subject}. Bars are 95% intervals.", 130)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    return figure


def _labels(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """Each row's label, and the font families that can draw them."""
    names, fonts = plot_labels([row["run"] for row in rows], _LABEL_WIDTH)
    methods, more = plot_labels([row["method"] for row in rows], _LABEL_WIDTH)
    lines = zip(names, methods, map(qualifiers, rows), strict=True)
    return ["\n".join(x).strip() for x in lines], fonts + more


def _draw_intervals(axes: "Axes", rows: Sequence[Row], mean: str, ci95: str, *, title: str) -> None:
    for place, row in enumerate(rows):
        if mean in row:
            axes.errorbar(row[mean], place, xerr=row[ci95], fmt="o", color="C0", capsize=3)
    axes.set_title(title, fontsize="medium")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    axes.ticklabel_format(axis="x", useOffset=False)
