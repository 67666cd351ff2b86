"""Learns each new task, and scores its queries."""

from typing import Any

import numpy as np
from rich.table import Table

from metalearn.evaluation import mean_interval
from metalearn.runs.evaluators.evaluator import (
    Evaluator,
    Measure,
    Metrics,
    Result,
    Subject,
    new_figure,
)
from metalearn.runs.stages.scoring import Scorer, block_size

_MEASURES = {
    "accuracy": Measure("Accuracy"),
    "prior_accuracy": Measure("Accuracy of the prior alone"),
}


def _evaluate(subject: Subject, result: Result) -> Result:
    run, state = subject.run, subject.state
    score = Scorer(run, subject.learner, subject.tasks)
    names = score.names(state, np.zeros(block_size(run, run.config.test_tasks), np.int32))
    scores = subject.score_in_blocks("test", lambda ids: score(state, ids), names)
    return {
        name: {**mean_interval(values)._asdict(), "per_task": values.tolist()}
        for name, values in scores.items()
    }


def _show(result: Result) -> list[Table]:
    table = Table("Measured on queries", "Mean", "95% interval")
    for name in (name for name in _MEASURES if name in result):
        mean, ci95 = result[name]["mean"], result[name]["ci95"]
        interval = "needs two tasks" if ci95 is None else f"± {ci95:.1%}"
        table.add_row(_MEASURES[name].label, f"{mean:.1%}", interval)
    return [table]


def _draw(result: Result, metrics: Metrics) -> dict[str, Any]:
    figure = new_figure()
    axes = figure.subplots()
    for name, label in {"prior_accuracy": "prior alone", "accuracy": "after adapting"}.items():
        if name in result:
            axes.ecdf(result[name]["per_task"], label=f"{label}: mean {result[name]['mean']:.1%}")
    axes.axvline(1 / result["settings"]["ways"], color="grey", linestyle=":", label="chance")
    axes.set(
        xlabel="accuracy on a task's queries", ylabel="share of tasks at or below", xlim=(0, 1)
    )
    axes.legend(loc="upper left")
    return {"accuracy.png": figure}


ACCURACY = Evaluator(evaluate=_evaluate, show=_show, draw=_draw, measures=_MEASURES)
