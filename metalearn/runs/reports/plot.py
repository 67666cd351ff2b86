"""The plots of one run, and those that compare runs by their scores and learning curves."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from metalearn.plot_labels import plot_labels
from metalearn.runs.evaluators.evaluation import Result
from metalearn.runs.reports.comparison import MEASURES, Row
from metalearn.runs.reports.descriptions import describe_run
from metalearn.runs.reports.grouping import Cell
from metalearn.runs.reports.tables import qualifiers, shared_tasks, shown_by_measure, swept_values
from metalearn.runs.settings import mean_ways
from metalearn.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Metrics = Sequence[Mapping[str, Any]]
_Curve = list[tuple[int, float]]

_LABEL_WIDTH = 44
_STAGES = {
    "trunk": "Pre-training",
    "autoencoder": "Auto-encoder",
    "anchors": "Anchors",
    "centre": "Centring the hyperprior",
    "meta": "Meta-training",
}
_CURVES = {
    "Each method's own objective": ("meta", "objective"),
    "Accuracy on validation tasks": ("validation", "accuracy"),
    "Squared error on validation tasks": ("validation", "mse"),
}


def as_png(figure: "Figure") -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return buffer.getvalue()


def _titled(figure: "Figure", title: str) -> "Figure":
    """Matplotlib's own wrapping reads dollar signs as mathematics, despite `parse_math`."""
    width = int(12 * figure.get_figwidth())
    figure.suptitle(textwrap.fill(title, width), fontsize="medium", parse_math=False)
    return figure


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # It is slow to import.

    return Figure(figsize=(width, height), layout="constrained")


def draw_plots(result: Result, metrics: Metrics) -> dict[str, bytes]:
    """Each plot's bytes by its file name."""
    main = "mse" if "mse" in result else "accuracy"
    figures = {f"{main}.png": _scores(result, main)}
    if lines := [line for line in metrics if line["stage"] != "validation" and len(line) > 2]:
        figures["training.png"] = _training(lines)
    if "validation" in result:
        figures["validation.png"] = _validation(result["validation"], main)
    if "certificate" in result:
        figures["certificate.png"] = _certificates(result)
    return {name: as_png(_titled(each, describe_run(result))) for name, each in figures.items()}


def _scores(result: Result, main: str) -> "Figure":
    figure = _new_figure(7, 4)
    axes = figure.subplots()
    for name, label in {f"prior_{main}": "prior alone", main: "after adapting"}.items():
        if name in result:
            mean = MEASURES[name].shown(result[name]["mean"])
            axes.ecdf(result[name]["per_task"], label=f"{label}: mean {mean}")
    if main == "accuracy":
        chance = 1 / mean_ways(result["settings"]["ways"])
        axes.axvline(chance, color="grey", linestyle=":", label="chance")
        axes.set_xlim(0, 1)
    xlabel = f"{MEASURES[main].label.lower()} on a task's queries"
    axes.set(xlabel=xlabel, ylabel="share of tasks at or below")
    axes.legend(loc="upper left" if main == "accuracy" else "lower right")
    return figure


def _training(metrics: Metrics) -> "Figure":
    stages = list(dict.fromkeys(line["stage"] for line in metrics))
    figure = _new_figure(max(4 * len(stages), 7), 4)
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        lines = [line for line in metrics if line["stage"] == stage]
        steps = [line["step"] for line in lines]
        for name in (name for name in lines[0] if name not in {"stage", "step", "task_batch"}):
            values = [line.get(name, math.nan) for line in lines]
            style = {"marker": "." if len(lines) < 20 else "", "linewidth": 1}
            axes.plot(steps, values, label=printable(name).replace("_", " "), **style)
        axes.set(title=_STAGES.get(stage, stage), xlabel="step", ylabel="value on the step's batch")
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
        for label in axes.legend().get_texts():  # A user's learner names its own terms.
            label.set_parse_math(False)
    return figure


def _validation(validation: Result, name: str) -> "Figure":
    figure, best = _new_figure(7, 4), validation["best_step"]
    axes = figure.subplots()
    axes.plot(validation["steps"], validation[name], marker=".")
    axes.plot(best, validation[f"best_{name}"], "o", label=f"the state kept: step {best:,}")
    label = f"{MEASURES[name].label.lower()} on validation tasks"
    axes.set(xlabel="meta-training step", ylabel=label)
    axes.legend()
    return figure


def _certificates(result: Result) -> "Figure":
    certificate, figure = result["certificate"], _new_figure(7, 4)
    axes = figure.subplots()
    risks, bounds = certificate["gibbs_risk_per_task"], certificate["per_task"]
    axes.scatter(risks, bounds, s=10, label="a test task")
    axes.axline((0, 0), slope=1, color="black", linewidth=1, label="a certificate below this fails")
    if certificate["vacuous_tasks"] and isinstance(ways := result["settings"]["ways"], int):
        axes.axhline(1 - 1 / ways, color="grey", linestyle=":", label="vacuous above")
    axes.set(
        xlabel="the error that it bounds, as measured",
        ylabel=f"certificate at δ = {certificate['delta']:g}",
    )
    axes.legend(loc="lower right")
    return figure


def comparison_figure(rows: Sequence[Row]) -> "Figure":
    """A panel for each measure's means and, if it has any, one beside it for the differences."""
    groups, is_swept = shown_by_measure(rows), "against" in rows[0]
    unshared = "Each measure against a setting" if is_swept else "Runs on different tasks"
    title = f"{shared_tasks(rows) or unshared}. Bars are 95% intervals."
    if is_swept:
        return _titled(_against_figure(groups), title)
    heights = [1.1 + 0.6 * len(shown) for shown in groups.values()]
    figure = _new_figure(11, sum(heights) + 0.5)
    grid = figure.add_gridspec(len(groups), 2, height_ratios=heights)
    for place, (measure, shown) in enumerate(groups.items()):
        is_paired = any("difference" in row for row in shown)
        means = figure.add_subplot(grid[place, 0] if is_paired else grid[place, :])
        _draw_intervals(means, shown, "mean", "ci95", title=MEASURES[measure].label)
        labels, fonts = _labels(shown)
        means.set_yticks(range(len(shown)), labels, parse_math=False, size="small", family=fonts)
        if is_paired:
            differences = figure.add_subplot(grid[place, 1], yticks=[])
            differences.axvline(0, color="grey", linewidth=1)
            heading = "Difference from the first, paired"
            _draw_intervals(differences, shown, "difference", "difference_ci95", title=heading)
    return _titled(figure, title)


def curves_figure(cells: Sequence[Cell], against: str | None) -> "Figure | None":
    """Each cell's learning curves, as a mean over its runs. None if nothing was meta-trained."""
    curves: dict[str, dict[str, _Curve]] = {title: {} for title in _CURVES}
    found = [_curves_of(cell) for cell in cells]
    for cell, own in zip(cells, found, strict=True):
        # A row's cells may share their training, and then one line stands for them all.
        is_shared = all(x == own for y, x in zip(cells, found, strict=True) if y.name == cell.name)
        name = f"{cell.name}, {against} = {cell.value}" if against and not is_shared else cell.name
        for title, points in own.items():
            curves[title][name] = points
    if not (curves := {title: lines for title, lines in curves.items() if lines}):
        return None
    names = list(dict.fromkeys(name for lines in curves.values() for name in lines))
    figure, panels = _panels(len(curves), len(names))
    for axes, (title, lines) in zip(panels, curves.items(), strict=True):
        for name, points in lines.items():
            marker = "." if len(points) < 20 else ""
            axes.plot(*zip(*points, strict=True), marker=marker, **_style(names.index(name)))
        is_wide = 0 < 100 * axes.dataLim.ymin < axes.dataLim.ymax
        axes.set(title=title, xlabel="meta-training step", yscale="log" if is_wide else "linear")
    return _with_legend(figure, names)


def _curves_of(cell: Cell) -> dict[str, _Curve]:
    logs, curves = [run.folder.metrics() for folds in cell.seeds.values() for run in folds], {}
    for title, (stage, key) in _CURVES.items():
        each = [
            {x["step"]: x[key] for x in log if x["stage"] == stage and key in x} for log in logs
        ]
        if steps := sorted(set.intersection(*map(set, each))):
            curves[title] = [(step, fmean(x[step] for x in each)) for step in steps]
    return curves


def _against_figure(groups: Mapping[str, Sequence[Row]]) -> "Figure":
    """A panel for each measure, with a line for each name."""
    rows = [row for shown in groups.values() for row in shown]
    names, values = list(dict.fromkeys(row["name"] for row in rows)), swept_values(rows)
    ticks, fonts = plot_labels(list(map(str, values)), _LABEL_WIDTH // 3)
    figure, panels = _panels(len(groups), len(names))
    for axes, (measure, shown) in zip(panels, groups.items(), strict=True):
        for number, name in enumerate(names):
            line = {values.index(row["value"]): row for row in shown if row["name"] == name}
            places = sorted(line)
            means, widths = ([line[x][key] or 0 for x in places] for key in ("mean", "ci95"))
            axes.errorbar(places, means, widths, marker="o", capsize=3, **_style(number))
        note = " (some vacuous)" if any(row.get("vacuous_tasks") for row in shown) else ""
        axes.set_title(MEASURES[measure].label + note, size="medium")
        axes.set_xticks(range(len(values)), ticks, parse_math=False, family=fonts)
        axes.set_xlabel(printable(rows[0]["against"]), parse_math=False)
    return _with_legend(figure, names)


def _panels(count: int, lines: int) -> tuple["Figure", list["Axes"]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = _new_figure(max(4.5 * columns, 8), 3.5 * rows + 0.6 + 0.12 * lines)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "linestyle": ("-", "--", ":", "-.")[number // 10 % 4]}


def _with_legend(figure: "Figure", names: Sequence[str]) -> "Figure":
    from matplotlib.lines import Line2D

    labels, fonts = plot_labels(names, _LABEL_WIDTH)
    lines = [Line2D([], [], **_style(number)) for number in range(len(names))]
    legend = figure.legend(lines, [" "] * len(names), loc="outside lower center", ncols=2)
    # Matplotlib would leave out a label that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, family=fonts)
    return figure


def _labels(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """Each row's label, and the font families that can draw them."""
    names, fonts = plot_labels([row.get("name") or row["run"] for row in rows], _LABEL_WIDTH)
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
