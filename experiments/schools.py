"""Regression on natural tasks: each method's error on new schools, paired over random splits.

    python -m experiments.schools schools.csv runs/schools

Each method's setting is chosen from its grid on each split's own validation schools.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from sklearn.linear_model import RidgeCV

from experiments.figures import RESULTS, Row, write_json
from experiments.study import write_split
from metalearn import runs
from metalearn.data import load_dataset
from metalearn.evaluation import mean_interval

GRIDS: dict[str, list[dict[str, Any]]] = {
    "scratch": [{"adapt_penalty": x} for x in (0.1, 0.3, 1.0, 3.0)],
    "biased-regularisation": [{}],
    "ml-a": [{"adapt_penalty": x} for x in (3.0, 10.0, 30.0)],
    "ml-am": [{"complexity_weight": x} for x in (1.0, 3.0)],
    "ml-pl": [{"complexity_weight": x} for x in (0.01, 0.03)],
    "maml": [{"inner_lr": x} for x in (0.03, 0.1)],
    "noisy-maml": [{}],
}
_RETRAINS = {"complexity_weight", "inner_lr"}


def tuned_run(folder: Path, grid: list[dict[str, Any]], **settings: Any) -> Path:
    """The folder of the run that did best on validation tasks, scored on the test tasks."""

    def scored(point: dict[str, Any], part: str) -> tuple[float, Path]:
        out = folder / ("-".join(str(point[x]) for x in point.keys() & _RETRAINS) or "run")
        return runs.run(out=out, evaluate_on=part, **settings | point)["mse"]["mean"], out

    best = min(grid, key=lambda point: scored(point, "val")[0]) if grid[1:] else grid[0]
    return scored(best, "test")[1]


def pooled_error(run: runs.TrainedRun) -> float:
    """Of one ridge regression on all the training tasks' rows, on the same queries."""
    train, test = run.tasks("train").examples, run.tasks("test")
    model = RidgeCV(np.logspace(-3, 3, 7)).fit(train.inputs, train.targets[:, 0])
    query = jax.device_get(test.tasks(np.arange(test.count)).query)
    errors = np.square(query.inputs @ model.coef_ + model.intercept_ - query.targets[..., 0])
    scale = run.result["data"]["inputs"]["target"]["scale"]
    return float(scale**2 * np.mean(errors, axis=1, where=query.mask).mean())


def main(
    data: Path,
    work: Path,
    /,
    task: str = "school",
    target: str = "score",
    shots: int = 10,
    splits: int = 10,
    out: Path = RESULTS,
) -> Row:
    """Writes `schools.json`. The runs are kept in `work`, and resume from there."""
    columns: dict[str, Any] = {"task_column": task, "target_column": target}
    names = load_dataset(data, **columns).task_names
    errors: dict[str, list[float]] = {name: [] for name in (*GRIDS, "pooled")}
    for seed in range(splits):
        split = write_split(work / f"split-{seed}.json", names, seed)
        shared = columns | {"data": data, "split": split, "seed": seed, "shots": shots}
        for method, grid in GRIDS.items():
            folder = work / f"{method}-{seed}"
            run = runs.load(tuned_run(folder, grid, method=method, certify=False, **shared))
            errors[method].append(run.result["mse"]["mean"])
            if method == "biased-regularisation":
                errors["pooled"].append(pooled_error(run))
    numbers: Row = {"shots": shots, "splits": splits}
    for name, values in errors.items():
        numbers[name] = {
            "mse": mean_interval(values)._asdict(),
            "ratio_to_scratch": mean_interval(np.divide(values, errors["scratch"]))._asdict(),
            "less_pooled": mean_interval(np.subtract(values, errors["pooled"]))._asdict(),
        }
    write_json(out / "schools.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
