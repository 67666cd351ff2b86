"""Gives each test task the hold-out certificate, which any method has."""

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn.data import NaturalTasks
from metalearn.evaluation import NoCertificateError, accuracy
from metalearn.evaluation.assumptions import check_holdout, check_inductive
from metalearn.evaluation.certificate import round_up
from metalearn.evaluation.holdout import (
    PREDICTOR,
    REGRESSOR,
    HoldoutShape,
    count_errors,
    fit_holdout,
    logits_of,
)
from metalearn.learners.interface import mean_loss
from metalearn.runs.evaluators.evaluator import Evaluator, Measure, Result, Subject, caveats
from metalearn.runs.stages.plan import stream_key
from metalearn.runs.stages.scoring import block_drawer
from metalearn.tasks import PyTree, Task, placed, without_rows


def _evaluate(subject: Subject, result: Result) -> Result:
    try:
        return {"holdout_certificate": _certify(subject)}
    except NoCertificateError as reason:
        return {"no_holdout_certificate": str(reason)}


def _certify(subject: Subject) -> Result:
    run, learner, config = subject.run, subject.learner, subject.run.config
    loss, key = run.loss.bounded(), stream_key(config, "holdout")
    shape, population = _split(subject)
    map_tasks = run.task_map(runs_trunk=config.adapt_trunk)
    key, state = placed(map_tasks, (key, without_rows(subject.state)))
    draw = block_drawer(run, subject.tasks)

    def examine(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
        query = task.query
        assert query is not None
        fit = fit_holdout(learner, shape, jax.random.fold_in(key, task.id), state, task.support)
        outputs = logits_of(learner, fit, query.inputs)
        return {
            "errors": count_errors(learner, shape, fit, task.support, loss),
            name: mean_loss(loss, outputs, query) if is_regression else accuracy(outputs, query),
        }

    @jax.jit
    def examine_block(key: Array, state: PyTree, tasks: Task) -> dict[str, Array]:
        return map_tasks(Partial(examine, key, state))(tasks)

    name = "capped_mse" if (is_regression := bool(config.target_column)) else "accuracy"
    scores = subject.score_in_blocks(
        "holdout", lambda ids: examine_block(key, state, draw(ids)), ("errors", name)
    )
    bounds = [loss.upper_bound(total, shape.held_out, config.delta) for total in scores["errors"]]
    return {
        "mean": float(np.mean(bounds)),
        "per_task": bounds,
        "delta": config.delta,
        "vacuous_tasks": sum(map(loss.is_vacuous, bounds)),
        "predictor": REGRESSOR if is_regression else PREDICTOR,
        "population": f"for each task by itself, {population}",
        "num_samples": shape.held_out,
        "held_out_error": scores["errors"].mean() / shape.held_out,
        f"query_{name}": scores[name].mean(),
        **caveats(subject),
    }


def _split(subject: Subject) -> tuple[HoldoutShape, str]:
    if isinstance(subject.tasks, NaturalTasks):
        check_inductive(subject.learner)
        loss = subject.run.loss.bounded().name
        population = f"the {loss} on new rows of that task, if its rows are independent"
        return HoldoutShape.plain(subject.tasks.shots), population
    check_holdout(subject.learner, support := subject.first_support())
    population = "the class-balanced error on all the examples of its classes that weren't fitted"
    return HoldoutShape.of(support), population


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
    error = entry["query_capped_mse"] if "mse" in result else 1 - entry["query_accuracy"]
    table.add_row("That fit's error on queries", f"{error:.3f}")
    notes = [
        "δ is the chance that a certificate is wrong.",
        f"Covers: {entry['population']}.",
        *([entry["caveat"]] if "caveat" in entry else []),
    ]
    return [table, *map(Text, notes)]


HOLDOUT = Evaluator(
    applies=lambda subject: subject.run.config.certify,
    evaluate=_evaluate,
    show=_show,
    measures={"holdout_certificate": Measure("Hold-out certificate", is_bound=True)},
)
