"""A forecast that was calibrated on one kind of image, given tasks of other kinds.

    python -m experiments.forecast_shift runs/shift caltech101_96 cifar100.npz omniglot.npz

Each of the first two sets calibrates in turn, on DINOv2's features at 112 pixels.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.forecasts import CASES, of_classes
from experiments.study import write_split
from metalearn import calibrate_forecast, data, runs
from metalearn.evaluation import check_forecast, score_task

_CLASSES, _EXAMPLES, _QUERIES, _CALIBRATIONS = 100, 30, 15, 20
_HOMES = 2


def features_of(source: Path) -> data.Dataset:
    """Of the first examples of some classes of a set of images."""
    images = data.load_dataset(source)
    images = images.select(
        np.random.default_rng(0).permutation(images.class_names)[:_CLASSES].tolist()
    )
    rows = np.concatenate(
        [np.flatnonzero(images.labels == x)[:_EXAMPLES] for x in np.unique(images.labels)]
    )
    arrays = runs.embed(
        data.dataset_from_arrays(images.inputs[rows], images.labels[rows]), image_size=112
    )
    return data.dataset_from_arrays(arrays["x"], arrays["y"], name=source.stem)


def measure(run: runs.TrainedRun, others: list[data.Dataset], shots: int, tasks: int) -> Row:
    """Each calibration keeps five test classes back, for tasks that are like its own."""
    learner, state, ways = run.learner, run.state, int(run.config.ways)
    shape: dict[str, Any] = {"shots": shots, "queries": _QUERIES}
    train, val, test = (run.tasks(part).replace(**shape) for part in ("train", "val", "test"))
    sources = {
        x.name: data.TaskSource(
            test.key, data.class_pool(x), *run.encoder(jax.device_put(x.inputs)), ways=ways, **shape
        )
        for x in others
    }
    score = jax.jit(lambda task: score_task(run.adaptation_key(task.id), learner, state, task))
    draw = jax.jit(lambda source, number: source.task(number))

    rows: dict[str, list[tuple[float, ...]]] = {}
    how: dict[str, Any] = {"tuning": [train, val], "tuning_tasks": 100}
    for seed in range(min(_CALIBRATIONS, tasks)):
        order = np.random.default_rng(seed).permutation(len(test.pool.sizes))
        calibration_key, check_key = jax.random.split(jax.random.key(seed))
        found = calibrate_forecast(
            calibration_key, learner, state, of_classes(test, order[ways:]), **how
        )
        how = {"error_predictor": found.error_predictor}
        for name, source in (
            {run.result["data"]["name"]: of_classes(test, order[:ways])} | sources
        ).items():
            for number in range(seed, tasks, _CALIBRATIONS):
                task = draw(source, number)
                forecast = found.forecast(task.support, delta=run.config.delta)
                check = check_forecast(check_key, learner, state, task.support, forecast)
                error = 1 - float(score(task)["accuracy"])
                rows.setdefault(name, []).append((error, forecast.bound, check.contradicted))
    return {name: _summary(*np.array(values).T) for name, values in rows.items()}


def _summary(errors: np.ndarray, forecasts: np.ndarray, warnings: np.ndarray) -> Row:
    exceeded = errors > forecasts + 1e-6
    return {
        "error": errors.mean(),
        "forecast": forecasts.mean(),
        "exceeded": exceeded.mean(),
        "warned": warnings.mean(),
        "warned_when_exceeded": warnings[exceeded].mean() if exceeded.any() else None,
    }


def main(
    work: Path,
    domains: list[Path],
    /,
    shots: tuple[int, ...] = (1, 5),
    tasks: int = 200,
    out: Path = RESULTS,
) -> Row:
    """Writes `forecast_shift.json`. The runs are kept in `work`, and resume from there."""
    datasets, case, numbers = list(map(features_of, domains)), CASES["cifar100"], {}
    for home in datasets[:_HOMES]:
        split = write_split(work / f"{home.name}-split.json", home.class_names, 0, case.ends)
        folder, others = work / home.name, [x for x in datasets if x is not home]
        runs.run(out=folder, data=home, split=split, shots=5, certify=False, **case.settings)
        run = runs.load(folder, data=home)
        numbers[home.name] = {f"{x}-shot": measure(run, others, x, tasks) for x in shots}
    write_json(out / "forecast_shift.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
