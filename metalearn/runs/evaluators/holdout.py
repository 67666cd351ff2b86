"""Gives each test task the hold-out certificate, which any method has."""

import jax
import numpy as np
from jax import Array
from rich.console import RenderableType
from rich.text import Text

from metalearn.bounds.conformal import conformal_threshold, count_needed
from metalearn.evaluation.holdout import fit_holdout, logits_of, score_held_out
from metalearn.evaluation.problem_base import HoldoutShape
from metalearn.evaluation.thresholds import with_slack
from metalearn.runs.evaluators.evaluator import (
    Evaluation,
    Evaluator,
    Measure,
    Result,
    add_set_rows,
    bound_table,
    caveats,
    each_tasks_finding,
)
from metalearn.runs.plan import stream_key
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.train import block_drawer
from metalearn.tasks import PyTree, Task, without_rows


def _evaluate(judged: Evaluation, result: Result) -> Result:
    run, learner, config = judged.run, judged.learner, judged.run.config
    problem, name = run.problem, run.problem.bounded_measure
    population = judged.source.task_population(problem)
    key = stream_key(config, "holdout")
    shapes = [problem.holdout_shape(key, learner, labels) for labels in judged.labels]
    shape, fractions = HoldoutShape.covering(shapes)
    counts = np.resize([each.held_out for each in shapes], config.test_tasks)

    alpha, identical = round(1 - config.coverage, 12), not problem.is_balanced
    needed = count_needed(alpha=alpha, delta=None, identical=identical)
    set_names = ("coverage", "size") if shape.held_out >= needed and len(shapes) == 1 else ()

    def examine(key: Array, state: PyTree, task: Task) -> dict[str, Array]:
        assert task.query is not None
        own = shape._replace(fraction=fractions.take(task.id, mode="clip"))
        fit = fit_holdout(learner, own, jax.random.fold_in(key, task.id), state, task.support)
        held_out, query = score_held_out(learner, problem, shape, fit, task.support), task.query
        outputs = logits_of(learner, fit, query.inputs)
        errors = held_out.losses().sum(where=np.arange(shape.held_out) < fit.held_out.sum())
        found = {"errors": errors, name: problem.bounded_score(outputs, query)}
        if set_names:
            scores = problem.nonconformity(held_out.outputs, held_out.targets)
            limit = with_slack(conformal_threshold(scores=scores, alpha=alpha, identical=identical))
            is_covered = problem.nonconformity(outputs, query.zero_padding().targets) <= limit
            found["coverage"] = query.average(is_covered.astype(float))
            found["size"] = query.average(problem.set_sizes(outputs, limit).astype(float))
        return found

    examine_block = run.mapped(examine, key, without_rows(judged.state))
    draw = block_drawer(run, judged.tasks)
    scores = judged.score_in_blocks(
        "holdout", lambda ids: examine_block(draw(ids)), ("errors", name, *set_names)
    )
    bounds = [
        problem.upper_bound(x, count, config.delta)
        for x, count in zip(scores["errors"], counts.tolist(), strict=True)
    ]
    sets = {"level": config.coverage, "needed": needed} | {x: scores[x].mean() for x in set_names}
    return {
        "mean": float(np.mean(bounds)),
        "per_task": bounds,
        "delta": config.delta,
        "vacuous_tasks": judged.count_vacuous(bounds),
        "predictor": problem.predictor,
        "population": f"for each task by itself, {population}",
        "num_samples": round(counts.mean()),
        "held_out_error": scores["errors"].mean() / counts.mean(),
        f"query_{name}": scores[name].mean(),
        **({"sets": sets} if len(shapes) == 1 else {}),
        **caveats(judged),
    }


def _show(result: Result) -> list[RenderableType]:
    entry, problem = result["holdout_certificate"], problem_type(result["settings"])
    heading = f"Each task's error, at δ = {entry['delta']:g}"
    table = bound_table(heading, "Hold-out certificate", entry)
    table.add_row(
        f"  Error on {entry['num_samples']} held-out examples", f"{entry['held_out_error']:.3f}"
    )
    error = problem.error_of(entry[f"query_{problem.bounded_measure}"])
    table.add_row("That fit's error on queries", f"{error:.3f}")
    notes = [
        *add_set_rows(table, entry, problem, "held-out examples"),
        "δ is the chance that a certificate is wrong.",
        f"Covers: {entry['population']}.",
        *([entry["caveat"]] if "caveat" in entry else []),
    ]
    return [table, *map(Text, notes)]


HOLDOUT = Evaluator(
    entry="holdout_certificate",
    refusal="No hold-out certificate.",
    needs_new_examples=True,
    applies=lambda judged: judged.run.config.certify,
    evaluate=_evaluate,
    brief=lambda result: [each_tasks_finding(result, result["holdout_certificate"], "hold-out")],
    show=_show,
    measures={"holdout_certificate": Measure("Hold-out certificate", is_bound=True)},
)
