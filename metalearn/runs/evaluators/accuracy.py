"""Learns each new task, and scores its queries."""

from typing import Any

import numpy as np
from rich.table import Table

from metalearn.evaluation import mean_interval
from metalearn.runs.evaluators.evaluator import (
    Evaluation,
    Evaluator,
    Finding,
    Measure,
    Metrics,
    Result,
    new_figure,
)
from metalearn.runs.settings import mean_ways
from metalearn.runs.train import Scorer

_MEASURES = {
    "accuracy": Measure("Accuracy"),
    "prior_accuracy": Measure("Accuracy of the prior alone"),
    "clipped_loss": Measure("Cross-entropy, capped at 1", is_share=False),
    "mse": Measure("Mean squared error", is_share=False),
    "prior_mse": Measure("Mean squared error of the prior alone", is_share=False),
}
_COMPARED = {name: measure for name, measure in _MEASURES.items() if name != "clipped_loss"}


def _evaluate(judged: Evaluation, result: Result) -> Result:
    run, state = judged.run, judged.state
    score = Scorer(run, judged.learner, judged.tasks)
    names = score.names(state, np.zeros(run.block_size(run.config.test_tasks), np.int32))
    scores = judged.score_in_blocks("test", lambda ids: score(state, ids), names)
    return {
        name: {**mean_interval(values)._asdict(), "per_task": values.tolist()}
        for name, values in scores.items()
    }


def _brief(result: Result) -> list[Finding]:
    main = "mse" if "mse" in result else "accuracy"
    measure, (mean, ci95) = _MEASURES[main], (result[main][x] for x in ("mean", "ci95"))
    interval = "" if ci95 is None else f" ± {measure.shown(ci95)}"
    return [
        Finding(f"{measure.label}: {measure.shown(mean)}{interval}, as measured on new examples.")
    ]


def _show(result: Result) -> list[Table]:
    table = Table("Measured on queries", "Mean", "95% interval")
    for name in (name for name in _MEASURES if name in result):
        mean, ci95 = result[name]["mean"], result[name]["ci95"]
        shown = "{:.3f}".format if name == "clipped_loss" else _MEASURES[name].shown
        interval = "needs two tasks" if ci95 is None else f"± {shown(ci95)}"
        table.add_row(_MEASURES[name].label, shown(mean), interval)
    return [table]


def _draw(result: Result, metrics: Metrics) -> dict[str, Any]:
    figure = new_figure()
    axes = figure.subplots()
    main = "mse" if "mse" in result else "accuracy"
    for name, label in {f"prior_{main}": "prior alone", main: "after adapting"}.items():
        if name in result:
            mean = _MEASURES[name].shown(result[name]["mean"])
            axes.ecdf(result[name]["per_task"], label=f"{label}: mean {mean}")
    if main == "accuracy":
        chance = 1 / mean_ways(result["settings"]["ways"])
        axes.axvline(chance, color="grey", linestyle=":", label="chance")
        axes.set_xlim(0, 1)
    xlabel = f"{_MEASURES[main].label.lower()} on a task's queries"
    axes.set(xlabel=xlabel, ylabel="share of tasks at or below")
    axes.legend(loc="upper left" if main == "accuracy" else "lower right")
    return {f"{main}.png": figure}


ACCURACY = Evaluator(evaluate=_evaluate, brief=_brief, show=_show, draw=_draw, measures=_COMPARED)
