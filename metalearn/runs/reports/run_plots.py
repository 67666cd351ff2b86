"""The plots of one run."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators.evaluation import Result
from metalearn.runs.reports.comparison import MEASURES
from metalearn.runs.reports.plot import as_png, titled
from metalearn.runs.settings import mean_ways
from metalearn.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Metrics = Sequence[Mapping[str, Any]]

_TITLES = {
    "trunk": "Pre-training",
    "autoencoder": "Auto-encoder",
    "anchors": "Anchors",
    "centre": "Centring the hyperprior",
    "meta": "Meta-training",
}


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
    return {name: as_png(titled(each, describe_run(result))) for name, each in figures.items()}


def _new_figure(width: float = 7) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(max(width, 7), 4), layout="constrained")


def _scores(result: Result, main: str) -> "Figure":
    figure = _new_figure()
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
    figure = _new_figure(4 * len(stages))
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        lines = [line for line in metrics if line["stage"] == stage]
        steps = [line["step"] for line in lines]
        for name in (name for name in lines[0] if name not in {"stage", "step", "task_batch"}):
            values = [line.get(name, math.nan) for line in lines]
            style = {"marker": "." if len(lines) < 20 else "", "linewidth": 1}
            axes.plot(steps, values, label=printable(name).replace("_", " "), **style)
        axes.set(title=_TITLES.get(stage, stage), xlabel="step", ylabel="value on the step's batch")
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
        for label in axes.legend().get_texts():  # A user's learner names its own terms.
            label.set_parse_math(False)
    return figure


def _validation(validation: Result, name: str) -> "Figure":
    figure, best = _new_figure(), validation["best_step"]
    axes = figure.subplots()
    axes.plot(validation["steps"], validation[name], marker=".")
    axes.plot(best, validation[f"best_{name}"], "o", label=f"the state kept: step {best:,}")
    label = f"{MEASURES[name].label.lower()} on validation tasks"
    axes.set(xlabel="meta-training step", ylabel=label)
    axes.legend()
    return figure


def _certificates(result: Result) -> "Figure":
    certificate, figure = result["certificate"], _new_figure()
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
