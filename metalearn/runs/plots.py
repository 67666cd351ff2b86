"""A run's plots, as PNG files."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from metalearn.runs.summary import describe_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {
    "trunk": "Pre-training",
    "autoencoder": "Auto-encoder",
    "anchors": "Anchors",
    "meta": "Meta-training",
}


def draw_plots(result: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]]) -> dict[str, bytes]:
    """Each plot's bytes by its file name."""
    figures = {"accuracy.png": _accuracy(result)}
    if "certificate" in result:
        figures["certificate.png"] = _certificates(result)
    if metrics:
        figures["training.png"] = _training(metrics)
    images = {}
    for name, figure in figures.items():
        # Matplotlib's own wrapping reads dollar signs as mathematics, whatever `parse_math` says.
        title = textwrap.fill(describe_run(result), int(12 * figure.get_figwidth()))
        figure.suptitle(title, fontsize="medium", parse_math=False)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
        images[name] = buffer.getvalue()
    return images


def _figure(width: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(max(width, 7), 4), layout="constrained")


def _training(metrics: Sequence[Mapping[str, Any]]) -> "Figure":
    stages = list(dict.fromkeys(line["stage"] for line in metrics))
    figure = _figure(4 * len(stages))
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        lines = [line for line in metrics if line["stage"] == stage]
        steps = [line["step"] for line in lines]
        for name in (name for name in lines[0] if name not in {"stage", "step", "task_batch"}):
            values = [line.get(name, math.nan) for line in lines]
            style = {"marker": "." if len(lines) < 20 else "", "linewidth": 1}
            axes.plot(steps, values, label=name.replace("_", " "), **style)
        axes.set(title=_TITLES.get(stage, stage), xlabel="step", ylabel="value on the step's batch")
        axes.set_ylim(bottom=0)
        axes.legend()
    return figure


def _certificates(result: Mapping[str, Any]) -> "Figure":
    certificate, figure = result["certificate"], _figure(7)
    axes = figure.subplots()
    risks, bounds = certificate["gibbs_risk_per_task"], certificate["per_task"]
    axes.scatter(risks, bounds, s=10, label="a test task")
    axes.axline((0, 0), slope=1, color="black", linewidth=1, label="a certificate below this fails")
    if certificate["vacuous_tasks"]:
        axes.axhline(
            1 - 1 / result["settings"]["ways"], color="grey", linestyle=":", label="vacuous above"
        )
    axes.set(
        xlabel="Gibbs risk, measured on the population",
        ylabel=f"certificate at δ = {certificate['delta']:g}",
    )
    axes.legend(loc="lower right")
    return figure


def _accuracy(result: Mapping[str, Any]) -> "Figure":
    figure = _figure(7)
    axes = figure.subplots()
    for name, label in {"prior_accuracy": "prior alone", "accuracy": "after adapting"}.items():
        if name in result:
            axes.ecdf(result[name]["per_task"], label=f"{label}: mean {result[name]['mean']:.1%}")
    axes.axvline(1 / result["settings"]["ways"], color="grey", linestyle=":", label="chance")
    axes.set(
        xlabel="accuracy on a task's queries", ylabel="share of tasks at or below", xlim=(0, 1)
    )
    axes.legend(loc="upper left")
    return figure
