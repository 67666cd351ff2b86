"""Calibrates a forecast on the test classes or tasks, and keeps what `adapt --forecast` needs."""

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn import bounds
from metalearn.evaluation import Calibration, NoForecastError
from metalearn.evaluation.assumptions import is_transductive
from metalearn.evaluation.certificate import round_up
from metalearn.evaluation.forecast import calibrated
from metalearn.evaluation.task_errors import Fitting
from metalearn.runs.evaluators.evaluator import Evaluator, Measure, Result, Subject
from metalearn.runs.sources import parts_of
from metalearn.runs.stages.forecasting import (
    BACKBONE_CAVEAT,
    Calibrated,
    calibrate_for,
    check_sizes,
    keep_pools,
)
from metalearn.runs.stages.parts import assemble_encoder
from metalearn.runs.stages.plan import stream_key
from metalearn.tasks import without_rows
from metalearn.training import gathered


def _evaluate(subject: Subject, result: Result) -> Result:
    config, loss = subject.run.config, subject.run.loss
    try:
        calibration, entries = _calibrate(subject)
    except NoForecastError as reason:
        return {"no_forecast": str(reason)}
    values = _for_test_supports(subject, calibration)
    entry = {
        "mean": values.mean(),
        "per_task": values.tolist(),
        "delta": calibration.allowed(config.delta),
        "vacuous_tasks": sum(map(loss.is_vacuous, values.tolist())),
        "num_tasks": len(calibration.errors),
        "tasks_needed": bounds.tasks_needed(config.delta),
        "calibration_error": calibration.errors.mean(),
        **entries,
        **({"caveat": BACKBONE_CAVEAT} if subject.run.plan.trunk.has_backbone else {}),
    }
    return {"forecast": entry}


def _calibrate(subject: Subject) -> Calibrated:
    run, data = subject.run, subject.source.description
    plan, config = run.plan, run.config
    if config.evaluate_on != "test":
        raise NoForecastError(
            "Validation tasks are for tuning, so they can't calibrate a forecast."
        )
    if reason := subject.known_to_the_run():
        raise NoForecastError(reason)
    if is_transductive(subject.learner):
        raise NoForecastError("A transductive run's error depends on the batch that it is given.")
    state = without_rows(gathered(subject.state))
    if not parts_of(data)["test"]:  # A user's own source, whose tasks are independent as they are.
        key, tasks = stream_key(config, "forecast"), (subject.tasks, config.test_tasks)
        calibration = calibrated(key, Fitting(subject.learner, run.loss), state, tasks, [])
        return Calibrated(calibration, {"scored_on": "its queries"})
    encoder = assemble_encoder(plan, subject.stages, data["inputs"])
    pools = keep_pools(plan, subject.source, encoder, subject.run.devices)
    if "trained_on" not in subject.identity:
        pools.save(run.folder)
    ways, shots, _ = plan.shape("test")
    sizes = (shots, *[0] * (ways - 1)) if config.task_column else (shots,) * ways
    check_sizes(plan, pools, sizes)
    return calibrate_for(plan, data["inputs"], subject.learner, state, pools, sizes)


def _for_test_supports(subject: Subject, calibration: Calibration) -> np.ndarray:
    """What new tasks with these supports would be given. It doesn't cover the test tasks."""
    config = subject.run.config
    values = [calibration.bounds(block, delta=config.delta) for block in subject.supports()]
    return np.concatenate(values)[: config.test_tasks]


def _show(result: Result) -> list[RenderableType]:
    if "no_forecast" in result:
        return [Text(f"No forecast. {result['no_forecast']}")]
    if (entry := result.get("forecast")) is None:
        return []
    table = Table(f"A new task's error, at δ = {entry['delta']:.3g}", "Mean")
    label = "Forecast"
    if entry["vacuous_tasks"]:
        label += f" (vacuous for {entry['vacuous_tasks']} of {len(entry['per_task'])} supports)"
    table.add_row(label, round_up(entry["mean"]), style="bold")
    table.add_row(
        f"  Error on {entry['num_tasks']} calibration tasks", f"{entry['calibration_error']:.3f}"
    )
    note = (
        f"It is for the fit to all of a new task's examples, scored on {entry['scored_on']}. It "
        "holds only if that task is like the calibration tasks, and δ is an average over tasks."
    )
    if entry["num_tasks"] < entry["tasks_needed"]:
        classes = (
            f", from {entry['classes_needed']} test classes" if "classes_needed" in entry else ""
        )
        note += (
            f" δ = {result['settings']['delta']:g} needs {entry['tasks_needed']} tasks{classes}."
        )
    return [table, Text(f"{note} {entry.get('caveat', '')}".strip())]


FORECAST = Evaluator(
    applies=lambda subject: subject.run.config.forecast,
    evaluate=_evaluate,
    show=_show,
    measures={"forecast": Measure("Forecast of a new task's error", is_bound=True)},
)
