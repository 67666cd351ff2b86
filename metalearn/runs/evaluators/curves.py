"""The course of training: its curves, and the step that validation chose."""

import math
from typing import Any

from rich.text import Text

from metalearn.runs.evaluators.evaluator import (
    Evaluation,
    Evaluator,
    Finding,
    Metrics,
    Result,
    new_figure,
)
from metalearn.text import printable

_TITLES = {
    "trunk": "Pre-training",
    "autoencoder": "Auto-encoder",
    "anchors": "Anchors",
    "centre": "Centring the hyperprior",
    "meta": "Meta-training",
}


def _evaluate(judged: Evaluation, result: Result) -> Result:
    validation = judged.training and judged.training.validation
    return {"validation": validation} if validation else {}


def _brief(result: Result) -> list[Finding]:
    return [Finding(note.plain) for note in _show(result)]


def _show(result: Result) -> list[Text]:
    if (validation := result.get("validation")) is None:
        return []
    settings = result["settings"]
    if "mse" in validation:
        best = f"a mean squared error of {validation['best_mse']:.4g}"
    else:
        best = f"{validation['best_accuracy']:.1%}"
    note = (
        f"This is the state of step {validation['best_step']:,} of {settings['steps']:,}, which "
        f"did best on validation tasks, at {best}."
    )
    if settings["evaluate_on"] == "val":
        note += " It was chosen on the tasks that are scored, so their score is optimistic."
    return [Text(note)]


def _draw(result: Result, metrics: Metrics) -> dict[str, Any]:
    figures = {}
    if lines := [line for line in metrics if line["stage"] != "validation" and len(line) > 2]:
        figures["training.png"] = _training(lines)
    if "validation" in result:
        figures["validation.png"] = _validation(result["validation"])
    return figures


def _training(metrics: Metrics) -> Any:
    stages = list(dict.fromkeys(line["stage"] for line in metrics))
    figure = new_figure(4 * len(stages))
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


def _validation(validation: Result) -> Any:
    figure, best = new_figure(), validation["best_step"]
    axes = figure.subplots()
    name, label = ("mse", "mean squared error") if "mse" in validation else ("accuracy",) * 2
    axes.plot(validation["steps"], validation[name], marker=".")
    axes.plot(best, validation[f"best_{name}"], "o", label=f"the state kept: step {best:,}")
    axes.set(xlabel="meta-training step", ylabel=f"{label} on validation tasks")
    axes.legend()
    return figure


CURVES = Evaluator(evaluate=_evaluate, brief=_brief, show=_show, draw=_draw)
