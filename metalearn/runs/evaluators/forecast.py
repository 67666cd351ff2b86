"""Calibrates a forecast on the test classes or tasks, and keeps what `adapt --forecast` needs."""

from functools import partial

import jax
import numpy as np
from rich.console import RenderableType
from rich.text import Text

from metalearn import bounds
from metalearn.evaluation import Calibration, NoForecastError
from metalearn.evaluation.forecast import calibrated
from metalearn.evaluation.predicting import is_transductive
from metalearn.evaluation.problems import Problem
from metalearn.evaluation.task_errors import Fitting
from metalearn.evaluation.thresholds import UnseenScores, nonconformity
from metalearn.runs.evaluators.evaluator import (
    Evaluation,
    Evaluator,
    Finding,
    Measure,
    Result,
    add_set_rows,
    at_most,
    bound_table,
)
from metalearn.runs.forecast import (
    BACKBONE_CAVEAT,
    Calibrated,
    calibrate_for,
    calibration_entries,
    check_sizes,
    keep_pools,
)
from metalearn.runs.plan import stream_key
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import without_rows
from metalearn.training import gathered

_FOLDS = 50


def _evaluate(judged: Evaluation, result: Result) -> Result:
    config, (calibration, entries) = judged.run.config, _calibrate(judged)
    caveat = (
        f"{judged.run.plan.inputs.caveat(BACKBONE_CAVEAT)} {judged.independence.caveat}".strip()
    )
    values = _for_test_supports(judged, calibration)
    return {
        "mean": values.mean(),
        "per_task": values.tolist(),
        "delta": calibration.allowed(config.delta),
        "vacuous_tasks": int((values >= judged.run.problem.guessing_error()).sum()),
        "num_tasks": len(calibration.errors),
        "tasks_needed": bounds.tasks_needed(config.delta),
        "calibration_error": calibration.errors.mean(),
        "sets": _sets(judged.run.problem, calibration, config.coverage),
        **entries,
        **({"caveat": caveat} if caveat else {}),
    }


def _calibrate(judged: Evaluation) -> Calibrated:
    run, data = judged.run, judged.record.data
    plan, config = run.plan, run.config
    if config.evaluate_on != "test":
        raise NoForecastError(
            "Validation tasks are for tuning, so they can't calibrate a forecast."
        )
    data.check_new(NoForecastError)
    if is_transductive(judged.learner):
        raise NoForecastError("A transductive run's error depends on the batch that it is given.")
    state = without_rows(gathered(judged.state))
    if not data.members["test"]:  # A user's own source, whose tasks are independent as they are.
        key, tasks = stream_key(config, "forecast"), (judged.tasks, config.test_tasks)
        calibration = calibrated(key, Fitting(judged.learner, run.problem.loss), state, tasks, [])
        return Calibrated(calibration, calibration_entries(calibration))
    pools = keep_pools(plan, judged.source, judged.components.encoder, run.devices)
    if not judged.record.trained_on:
        pools.save(run.folder)
    plan.check_one_shape("test", NoForecastError)
    ways, shots, _ = plan.shape("test")
    sizes = (shots,) * ways if run.problem.is_balanced else (shots, *[0] * (ways - 1))
    check_sizes(plan, pools, sizes)
    return calibrate_for(plan, run.problem, judged.learner, state, pools, sizes)


def _sets(problem: Problem, calibration: Calibration, level: float) -> Result:
    """Each calibration task's sets or intervals, with a threshold from the other folds' tasks."""
    assert calibration._queries is not None
    (outputs, targets, tasks), alpha = calibration._queries, round(1 - level, 12)
    scores, folds = nonconformity(problem, outputs, targets), tasks % _FOLDS
    needed = UnseenScores(scores, tasks).needed(alpha)
    needed += -(-needed // (_FOLDS - 1))  # The largest fold is left out.
    if len(calibration.errors) < needed:
        return {"level": level, "needed": needed}
    others = (UnseenScores(scores, np.where(folds == x, -1, tasks)) for x in np.unique(folds))
    limits = np.array([unseen.threshold(alpha) for unseen in others])[folds]
    mean = partial(np.average, weights=1 / np.bincount(tasks)[tasks])
    size = mean(np.asarray(jax.jit(problem.set_sizes)(outputs, limits)))
    return {"level": level, "needed": needed, "coverage": mean(scores <= limits), "size": size}


def _for_test_supports(judged: Evaluation, calibration: Calibration) -> np.ndarray:
    """What new tasks with these supports would be given. It doesn't cover the test tasks."""
    config = judged.run.config
    values = [calibration.bounds(block, delta=config.delta) for block in judged.supports()]
    return np.concatenate(values)[: config.test_tasks]


def _brief(result: Result) -> list[Finding]:
    entry = result["forecast"]
    level, error, bound = at_most(result, entry["mean"], entry["delta"])
    words = f"A similar task's measured {error}: at most {bound} on average (forecast, {level})."
    vacuous = f"the forecast of {entry['vacuous_tasks']} of {len(entry['per_task'])} tasks"
    return [Finding(words, bound=entry["mean"], vacuous=vacuous * bool(entry["vacuous_tasks"]))]


def _show(result: Result) -> list[RenderableType]:
    entry = result["forecast"]
    heading = f"A new task's error, at δ = {entry['delta']:.3g}"
    table = bound_table(heading, "Forecast", entry, vacuous="for {} of {} supports")
    table.add_row(
        f"  Error on {entry['num_tasks']} calibration tasks", f"{entry['calibration_error']:.3f}"
    )
    note = (
        f"It bounds the error on {entry['scored_on']}, and not the true error, of the fit to all "
        "of a new task's examples. δ is an average over tasks. It holds only if that task is like "
        f"the calibration tasks. {entry.get('assumes', '')}"
    ).strip()
    if entry["num_tasks"] < entry["tasks_needed"]:
        classes = (
            f", from {entry['classes_needed']} test classes" if "classes_needed" in entry else ""
        )
        note += (
            f" δ = {result['settings']['delta']:g} needs {entry['tasks_needed']} tasks{classes}."
        )
    lack = add_set_rows(table, entry, problem_type(result["settings"]), "calibration tasks")
    return [table, Text(" ".join([note, *lack, entry.get("caveat", "")]).strip())]


FORECAST = Evaluator(
    entry="forecast",
    refusal="No forecast.",
    needs_new_examples=True,
    applies=lambda judged: judged.run.config.forecast,
    evaluate=_evaluate,
    brief=_brief,
    show=_show,
    measures={"forecast": Measure("Forecast of a new task's error", is_bound=True)},
)
