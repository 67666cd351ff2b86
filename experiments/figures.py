"""What the figure scripts share: how they save a plot and its numbers."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metalearn.bounds import BernoulliAnalysis

RESULTS = Path(__file__).with_name("results")
Row = dict[str, Any]


def panels(count: int, title: str, rows: int = 1) -> tuple[Figure, Sequence[Axes]]:
    """Titled rows of `count` plots each, in reading order."""
    figure = Figure(figsize=(5 * count, 1 + 3.5 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, list(figure.subplots(rows, count, squeeze=False).flat)


def draw(axes: Axes, rows: Sequence[Row], x: str, lines: dict[str, str], **labels: Any) -> None:
    """One line for each key of `lines`, with two standard errors where the rows have them."""
    for name, label in lines.items():
        errors = [2 * (row.get(f"{name}_se") or 0) for row in rows]
        axes.errorbar(
            [row[x] for row in rows], [row[name] for row in rows], errors, marker=".", label=label
        )
    axes.set(**labels)
    axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)


def draw_intervals(
    axes: Axes, lines: Mapping[str, Sequence[Row]], x: str, y: str, **labels: Any
) -> None:
    """One line for each list of rows, whose `y` holds a mean and its `ci95`."""
    for label, rows in lines.items():
        means, widths = ([row[y][key] or 0 for row in rows] for key in ("mean", "ci95"))
        axes.errorbar([row[x] for row in rows], means, widths, marker=".", capsize=2, label=label)
    axes.set(**labels)
    ticks = sorted({row[x] for rows in lines.values() for row in rows})
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()


def save(figure: Figure, numbers: Row, out: Path, name: str) -> Row:
    """Writes `name.png` and `name.json`, and returns the numbers."""
    write_json(out / f"{name}.json", numbers)
    figure.savefig(out / f"{name}.png", dpi=100)
    return numbers


def write_json(path: Path, numbers: Row) -> str:
    """Writes the numbers, and returns the file's text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text := json.dumps(numbers, indent=1) + "\n")
    return text


def bernoulli_figure(
    title: str, x: str, label: str, analyses: dict[int, BernoulliAnalysis]
) -> tuple[Figure, list[Row]]:
    """Exact losses on the left, and the gap with its two bounds on the right."""
    rows = [
        {
            x: size,
            "train": exact.train_loss,
            "test": exact.test_loss,
            "gap": exact.gap,
            "mi": float(exact.mi_bound.total),
            "itmi": float(exact.itmi_bound.total),
        }
        for size, exact in analyses.items()
    ]
    figure, (left, right) = panels(2, title)
    shared = {"xlabel": label, "xscale": "log"}
    draw(
        left,
        rows,
        x,
        {"test": "meta-test", "train": "meta-training"},
        ylabel="expected loss",
        **shared,
    )
    lines = {"mi": "MI bound", "itmi": "ITMI bound", "gap": "exact gap"}
    draw(right, rows, x, lines, ylabel="expected gap", yscale="log", **shared)
    return figure, rows
