"""Calibrates a forecast on the test classes or tasks, and keeps what `adapt --forecast` needs."""

from functools import partial

import jax
import numpy as np

from metalearn import bounds
from metalearn.claims import Claim
from metalearn.evaluation import Calibration, NoForecastError
from metalearn.evaluation.forecast import calibrated
from metalearn.evaluation.predicting import is_transductive
from metalearn.evaluation.problems import Problem
from metalearn.evaluation.thresholds import UnseenScores, nonconformity
from metalearn.runs.evaluators.claiming import mean_claim
from metalearn.runs.evaluators.evaluation import Evaluation, Result
from metalearn.runs.forecast import (
    BACKBONE_CAVEAT,
    calibrate_for,
    check_sizes,
    classes_needed,
    keep_pools,
)
from metalearn.runs.plan import stream_key
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import without_rows
from metalearn.training import gathered

_FOLDS = 50


def evaluate(judged: Evaluation, result: Result) -> Result:
    """What new tasks with the test tasks' supports would be given."""
    run, config, calibration = judged.run, judged.run.config, _calibrate(judged)
    blocks = [calibration.bounds(block, delta=config.delta) for block in judged.supports()]
    values = np.concatenate(blocks)[: config.test_tasks]
    return {
        "mean": values.mean(),
        "per_task": values.tolist(),
        "delta": calibration.allowed(config.delta),
        "vacuous_tasks": int((values >= run.problem.guessing_error()).sum()),
        "num_tasks": len(calibration.errors),
        "tasks_needed": bounds.tasks_needed(config.delta),
        "calibration_error": calibration.errors.mean(),
        "sets": _sets(run.problem, calibration, config.coverage),
        "scored_on": calibration.scored_on,
        "assumes": calibration.assumes,
        **(classes_needed(run.problem, config.delta) if judged.source.has_class_pool else {}),
        **judged.caveat(BACKBONE_CAVEAT if run.plan.backbone else ""),
    }


def _calibrate(judged: Evaluation) -> Calibration:
    run, data = judged.run, judged.run.record.data
    plan, config = run.plan, run.config
    if config.evaluate_on != "test":
        raise NoForecastError(
            "Validation tasks are for tuning, so they can't calibrate a forecast."
        )
    data.check_new(NoForecastError)
    if is_transductive(run.learner):
        raise NoForecastError("A transductive run's error depends on the batch that it is given.")
    state = without_rows(gathered(judged.trained.state))
    if not data.members["test"]:  # A user's own source, whose tasks are independent as they are.
        key, tasks = stream_key(config, "forecast"), (judged.tasks, config.test_tasks)
        return calibrated(key, run.learner, run.problem.loss, state, tasks, [])
    pools = keep_pools(plan, judged.source, judged.components.encoder, run.devices)
    if not judged.run.record.trained_on:
        pools.save(run.folder)
    plan.check_one_shape("test", NoForecastError)
    ways, shots, _ = plan.shape("test")
    sizes = (shots,) * ways if run.problem.is_balanced else (shots, *[0] * (ways - 1))
    check_sizes(plan, pools, sizes)
    return calibrate_for(plan, run.problem, run.learner, state, pools, sizes)


def _sets(problem: Problem, calibration: Calibration, level: float) -> Result:
    """Each calibration task's sets or intervals, with a threshold from the other folds' tasks."""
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


def claims(result: Result) -> list[Claim]:
    """The forecasts' mean. It doesn't cover the test tasks themselves."""
    entry, settings = result["forecast"], result["settings"]
    assumes = (
        "It bounds the measured error, and not the true one, of the fit to all of a task's "
        "examples. δ is an average over tasks. It holds only if the task is like the calibration "
        f"tasks. {entry.get('assumes', '')}"
    ).strip()
    if entry["num_tasks"] < entry["tasks_needed"]:
        assumes += f" δ = {settings['delta']:g} needs {entry['tasks_needed']} tasks"
        classes = entry.get("classes_needed")
        assumes += f", from {classes} test classes." if classes else "."
    claim = mean_claim(
        result,
        entry,
        kind="forecast",
        name="forecast",
        bounded=f"a similar task's measured {problem_type(settings).error_name}",
        population=entry["scored_on"],
        assumes=assumes,
        measured={f"Error on {entry['num_tasks']} calibration tasks": entry["calibration_error"]},
    )
    return [claim]
