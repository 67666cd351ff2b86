"""Regression on natural tasks: a study's methods, beside what a statistician would fit.

    python -m experiments.natural_tasks schools schools.csv runs/schools
    python -m experiments.natural_tasks hematocrit hematocrit.csv runs/hematocrit

The study of that name is in `experiments/studies/`. The mixed model needs the extra `bench`.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import tyro
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV

from experiments.figures import RESULTS, Row, write_json
from experiments.study import read_settings, result_of
from metalearn import runs
from metalearn.evaluation import mean_interval

STUDIES = Path(__file__).with_name("studies")
Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From a task's known inputs and targets, and its other inputs, to their targets."""


def training_mean(inputs: np.ndarray, targets: np.ndarray, tasks: np.ndarray) -> Predictor:
    """One number for every row of every task."""
    return lambda known, answers, asked: np.full(len(asked), targets.mean())


def pooled(inputs: np.ndarray, targets: np.ndarray, tasks: np.ndarray) -> Predictor:
    """One ridge regression on all the training tasks' rows."""
    model = RidgeCV(np.logspace(-3, 3, 7)).fit(inputs, targets)
    return lambda known, answers, asked: model.predict(asked)


def mixed_model(inputs: np.ndarray, targets: np.ndarray, tasks: np.ndarray) -> Predictor:
    """Statsmodels' `MixedLM`. A task has its own intercept and, with one feature, its own slope."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    rank = np.linalg.matrix_rank(inputs - inputs.mean(0), rtol=1e-5)  # Dummy columns are collinear.
    components, own = PCA(rank, whiten=True).fit(inputs), 2 if rank == 1 else 1

    def design(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), components.transform(rows)])

    fit = MixedLM(targets, design(inputs), tasks, design(inputs)[:, :own]).fit()

    def predict(known: np.ndarray, answers: np.ndarray, asked: np.ndarray) -> np.ndarray:
        known, asked = design(known), design(asked)
        shared = fit.cov_re @ known[:, :own].T
        covariance = known[:, :own] @ shared + fit.scale * np.eye(len(known))
        effects = shared @ np.linalg.solve(covariance, answers - known @ fit.fe_params)
        return asked @ fit.fe_params + asked[:, :own] @ effects

    return predict


RIVALS = {"training mean": training_mean, "pooled": pooled, "mixed model": mixed_model}


def rivals_errors(run: runs.TrainedRun) -> dict[str, list[float]]:
    """Each rival's error on each test task, from the run's own training rows and supports."""
    train, test = run.tasks("train"), run.tasks("test")
    rows = jax.device_get(train.examples.take(train.rows))
    owners = np.repeat(np.arange(train.count), train.sizes)
    tasks = jax.device_get(test.tasks(np.arange(test.count)))
    unit, errors = run.result["data"]["inputs"]["target"]["scale"] ** 2, defaultdict(list)
    for name, fit in RIVALS.items():
        predict = fit(rows.inputs.astype(float), rows.targets[:, 0].astype(float), owners)
        for number, is_real in enumerate(tasks.query.mask):
            known = tasks.support.inputs[number], tasks.support.targets[number, :, 0]
            values = predict(*known, tasks.query.inputs[number, is_real])
            misses = values - tasks.query.targets[number, is_real, 0]
            errors[name].append(unit * float(np.square(misses).mean()))
    return errors


def main(name: str, data: Path, work: Path, /, out: Path = RESULTS) -> Row:
    """Writes `NAME.json`. The runs are kept in `work`, and resume from there."""
    swept = runs.sweep(read_settings(STUDIES / f"{name}.toml") | {"data": data}, out=work).runs
    errors: dict[str, list[float]] = defaultdict(list)
    for run in swept:
        errors[run.name] += result_of(run)["mse"]["per_task"]
        if run.name == swept[0].name:
            for rival, found in rivals_errors(runs.load(run.folder)).items():
                errors[rival] += found
    numbers = {
        method: {
            "mse": mean_interval(values)._asdict(),
            "less_mixed": mean_interval(np.subtract(values, errors["mixed model"]))._asdict(),
            "tried": [run.tried for run in swept if run.name == method and run.tried],
        }
        for method, values in errors.items()
    }
    write_json(out / f"{name}.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
