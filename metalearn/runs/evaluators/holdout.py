"""Gives each test task the hold-out certificate, which any method has."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn.evaluation import NoCertificateError, accuracy
from metalearn.evaluation.certificate import is_vacuous, round_up
from metalearn.evaluation.holdout import (
    PREDICTOR,
    HoldoutShape,
    check_holdout,
    count_errors,
    fit_holdout,
    logits_of,
)
from metalearn.evaluation.intervals import binomial_upper_bound
from metalearn.runs.evaluators.evaluator import Evaluator, Measure, Result, Subject, caveats
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import PyTree, Task, placed, without_rows


def _evaluate(subject: Subject, result: Result) -> Result:
    try:
        return {"holdout_certificate": _certify(subject)}
    except NoCertificateError as reason:
        return {"no_holdout_certificate": str(reason)}


def _certify(subject: Subject) -> Result:
    run, learner, config = subject.run, subject.learner, subject.run.config
    source = subject.episodes()
    check_holdout(learner, support := source.task(0).support)
    shape, key = HoldoutShape.of(support), stream_key(config, "holdout")
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    key, state, source = placed(map_tasks, (key, without_rows(subject.state), source))

    def examine(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
        assert task.query is not None
        fit = fit_holdout(learner, shape, jax.random.fold_in(key, task.id), state, task.support)
        return {
            "errors": count_errors(learner, shape, fit, task.support),
            "accuracy": accuracy(logits_of(learner, fit, task.query.inputs), task.query),
        }

    @jax.jit
    def examine_block(key: Array, state: PyTree, source: Any, ids: Array) -> dict[str, Array]:
        return map_tasks(Partial(examine, key, state))(source.tasks(ids))

    scores = subject.score_in_blocks(
        "holdout", lambda ids: examine_block(key, state, source, ids), ("errors", "accuracy")
    )
    bounds = [binomial_upper_bound(int(k), shape.held_out, config.delta) for k in scores["errors"]]
    return {
        "mean": float(np.mean(bounds)),
        "per_task": bounds,
        "delta": config.delta,
        "vacuous_tasks": sum(is_vacuous(bound, config.ways) for bound in bounds),
        "predictor": PREDICTOR,
        "population": "for each task by itself, the class-balanced error on all the images of its "
        "classes that weren't fitted",
        "num_samples": shape.held_out,
        "held_out_error": scores["errors"].mean() / shape.held_out,
        "query_accuracy": scores["accuracy"].mean(),
        **caveats(subject),
    }


def _show(result: Result) -> list[RenderableType]:
    if "no_holdout_certificate" in result:
        return [Text(f"No hold-out certificate. {result['no_holdout_certificate']}")]
    if (entry := result.get("holdout_certificate")) is None:
        return []
    table = Table(f"Each task's error, at δ = {entry['delta']:g}", "Mean")
    label = "Hold-out certificate"
    if entry["vacuous_tasks"]:
        label += f" (vacuous on {entry['vacuous_tasks']} of {len(entry['per_task'])} tasks)"
    table.add_row(label, round_up(entry["mean"]), style="bold")
    table.add_row(
        f"  Error on {entry['num_samples']} held-out examples", f"{entry['held_out_error']:.3f}"
    )
    table.add_row("Its classifier's error on queries", f"{1 - entry['query_accuracy']:.3f}")
    notes = [f"Covers: {entry['population']}.", *([entry["caveat"]] if "caveat" in entry else [])]
    return [table, *map(Text, notes)]


HOLDOUT = Evaluator(
    applies=lambda subject: subject.run.config.certify,
    evaluate=_evaluate,
    show=_show,
    measures={"holdout_certificate": Measure("Hold-out certificate", is_bound=True)},
)
