"""The forecast beside the true error and the certificates, and how often new tasks exceed it.

    python -m experiments.forecasts clinc150 clinc150_minilm.npz runs/forecasts
    python -m experiments.forecasts cifar100 cifar_dinov2.npz runs/forecasts
    python -m experiments.forecasts omniglot omniglot.npz runs/forecasts
    python -m experiments.forecasts schools schools.csv runs/forecasts

Each split is a run. Its test classes are then dealt out many times: five are kept for new tasks,
and the others calibrate. Each call also redraws `forecasts.png`, from all that has been measured.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import tyro

from experiments.figures import RESULTS, Row, panels, save, write_json
from experiments.study import Settings, Study, write_split
from metalearn import Task, calibrate_forecast, runs
from metalearn.data import TaskSource, load_dataset
from metalearn.evaluation import mean_interval, score_task, zero_one_loss

_ON_FEATURES = {"method": "scratch", "scratch_prior": "nearest-mean", "metric": True}
_NEW_TASKS = 10


@dataclass(frozen=True)
class Case:
    """`ends` are those of the split's training and validation parts."""

    settings: Settings
    shots: tuple[int, ...]
    ends: tuple[int, ...] = ()
    splits: int = 3
    partitions: int = 50


CASES = {
    "clinc150": Case(_ON_FEATURES, (1, 2, 5, 10, 20, 50), (40, 50)),
    "cifar100": Case(_ON_FEATURES | {"delta": 0.1}, (1, 2, 5, 10, 20, 50), (40, 50)),
    "omniglot": Case(
        _ON_FEATURES | {"pretrain_epochs": 10, "pretrain_flip": False, "queries": 10},
        (1, 5),
        splits=1,
        partitions=100,
    ),
    "schools": Case(
        {"method": "biased-regularisation", "task_column": "school", "target_column": "score"},
        (10,),
        splits=10,
        partitions=20,
    ),
}
_PLOTTED = {"clinc150": "CLINC150, δ = 0.05", "cifar100": "CIFAR-100 with DINOv2, δ = 0.1"}
_LINES = {
    "certificate": "PAC-Bayes certificate",
    "holdout_certificate": "hold-out certificate",
    "forecast": "forecast",
    "error": "true error of the fit to all",
}

Partitions = Iterator[tuple[Any, Task]]


def of_classes(source: TaskSource, places: np.ndarray) -> TaskSource:
    """Some of a source's classes. Equal static fields let all such sources share their programs."""
    pool, count = source.pool, len(places)
    alike = {"class_names": ("",) * count, "sizes": (min(pool.sizes),) * count}
    return source.replace(pool=pool.replace(members=pool.members[places], **alike))


def class_partitions(run: runs.TrainedRun, count: int) -> tuple[list[Any], Partitions]:
    """The tuning sources; and pairs of a calibration source and tasks of five other classes."""
    ways, shots = run.config.ways, run.config.shots
    queries = min(60, min(run.tasks("test").pool.sizes) - shots)
    train, val, test = (
        run.tasks(part).replace(shots=shots, queries=queries) for part in ("train", "val", "test")
    )
    draw = jax.jit(lambda source, ids: source.tasks(ids))

    def partitions() -> Partitions:
        for number in range(count):
            order = np.random.default_rng(number).permutation(len(test.pool.sizes))
            ids = number * _NEW_TASKS + np.arange(_NEW_TASKS)
            yield of_classes(test, order[ways:]), draw(of_classes(test, order[:ways]), ids)

    return [train, val], partitions()


def task_partitions(run: runs.TrainedRun, count: int) -> tuple[list[Any], Partitions]:
    """The same for natural tasks: 19 calibrate, which δ = 0.05 needs, and the others are new."""
    test = run.tasks("test")

    def partitions() -> Partitions:
        for number in range(count):
            ids = number * test.count + np.random.default_rng(number).permutation(test.count)
            yield test.tasks(ids[:19]), test.tasks(ids[19:])

    train = run.tasks("train")
    return [train.replace(queries=train.largest - train.shots), run.tasks("val")], partitions()


def measure(run: runs.TrainedRun, count: int) -> Row:
    """Means over `count` partitions."""
    is_natural, delta = bool(run.config.task_column), run.config.delta
    tuning, partitions = (task_partitions if is_natural else class_partitions)(run, count)
    loss: Callable[..., Any] = optax.squared_error if is_natural else zero_one_loss
    unit = run.result["data"]["inputs"]["target"]["scale"] ** 2 if is_natural else 1

    @jax.jit
    @jax.vmap
    def errors_of(task: Task) -> jax.Array:
        scores = score_task(run.adaptation_key(task.id), run.learner, run.state, task)
        return scores["mse"] if is_natural else 1 - scores["accuracy"]

    rows, how = [], {"tuning": tuning, "tuning_tasks": 100}
    for number, (others, new) in enumerate(partitions):
        key = jax.random.key(number)
        found = calibrate_forecast(key, run.learner, run.state, others, loss=loss, **how)  # type: ignore[arg-type]
        how = {"error_predictor": found.error_predictor}
        forecasts, errors = found.bounds(new.support, delta=delta), np.asarray(errors_of(new))
        rank = int(np.ceil(round((1 - delta) * (len(found.errors) + 1), 9)))
        rows.append(
            {
                "error": unit * errors.mean(),
                "forecast": unit * forecasts.mean(),
                "forecast_with_no_predictor": unit * np.sort(found.errors)[rank - 1],
                "exceeded": np.mean(errors > forecasts + 1e-6),
            }
        )
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    names = {"holdout_certificate", "certificate"} & run.result.keys()
    return means | {
        "exceeded_by_partition": [row["exceeded"] for row in rows],
        "calibration_tasks": len(found.errors),
        "run_forecast": run.result["forecast"]["mean"],
        **{name: run.result[name]["mean"] for name in names},
    }


def draw_forecasts(numbers: Row, out: Path) -> Row:
    """Writes `forecasts.png` and `forecasts.json`."""
    shown = [name for name in _PLOTTED if name in numbers]
    figure, plots = panels(max(len(shown), 1), "What can be said of a new 5-way task's error")
    for axes, name in zip(plots, shown, strict=False):
        for line, label in _LINES.items():
            rows = [row for row in numbers[name] if line in row]
            axes.plot([x["shots"] for x in rows], [x[line] for x in rows], marker=".", label=label)
        axes.set(title=_PLOTTED[name], xlabel="examples of each class", ylabel="error")
        axes.set(xscale="log", ylim=(0, None))
        axes.set_xticks(ticks := [row["shots"] for row in numbers[name]], map(str, ticks))
        axes.minorticks_off()
        axes.legend(fontsize="small")
    return save(figure, numbers, out, "forecasts")


def main(name: str, data: Path, work: Path, /, out: Path = RESULTS) -> Row:
    """Adds a case to `forecasts.json`. The runs are kept in `work`, and resume from there."""
    case, rows = CASES[name], []
    columns: Any = {x: case.settings[x] for x in case.settings if x.endswith("_column")}
    dataset = load_dataset(data, **columns)
    names, fixed = (
        (dataset.task_names, {}) if columns else (dataset.class_names, {"test_tasks": 50})
    )
    for shots in case.shots:
        found = []
        for seed in range(case.splits):
            if not (saved := work / f"{name}-{seed}-{shots}.json").exists():
                split = write_split(work / f"{name}-{seed}.json", names, seed, case.ends)
                settings: Any = fixed | {"shots": shots, "train_shots": shots if columns else 5}
                study = Study(None, work, data=data, split=split, seed=seed)
                write_json(
                    saved, measure(study.trained(**settings | case.settings), case.partitions)
                )
            found.append(json.loads(saved.read_text()))
        exceeded = mean_interval([x.pop("exceeded_by_partition") for x in found])
        means = {key: float(np.mean([x[key] for x in found])) for key in found[0]}
        rows.append({"shots": shots, **means, "exceeded_ci95": exceeded.ci95})
    earlier = json.loads(path.read_text()) if (path := out / "forecasts.json").exists() else {}
    return draw_forecasts(earlier | {name: rows}, out)


if __name__ == "__main__":
    tyro.cli(main)
