"""How often a forecast is exceeded by related classes, and by rows in time order.

    python -m experiments.real_designs related clinc150_domains.npz
    python -m experiments.real_designs time hematocrit.csv runs/time

The first file is CLINC150's features, with each intent's domain in an array `domain`. The
domains are in `data/domains.json` of the repository `clinc/oos-eval`.
"""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import Study, write_split
from metalearn import Examples, Task, calibrate_forecast, data, runs
from metalearn.evaluation import mean_interval, score_task
from metalearn.learners import Learner, LogisticRegression

_WAYS, _NEW_TASKS, _CALIBRATING_PATIENTS = 5, 10, 39


class _NearestMean(LogisticRegression):
    def adapt(self, key: jax.Array, state: Any, support: Examples) -> Any:
        return support.class_means(support.inputs)

    def predict(self, adapted: Any, inputs: jax.Array) -> jax.Array:
        return 2 * inputs @ adapted.T - (adapted**2).sum(-1)


def _scores(learner: Learner, state: Any, tasks: Task) -> dict[str, jax.Array]:
    return jax.vmap(partial(score_task, jax.random.key(0), learner, state))(tasks)


def _means(rows: list[Row]) -> Row:
    return {name: mean_interval([row[name] for row in rows])._asdict() for name in rows[0]}


def related(path: Path, /, shots: int = 5, deals: int = 200, out: Path = RESULTS) -> Row:
    """Each deal keeps five classes for new tasks, and calibrates on all the others."""
    dataset, learner = data.load_dataset(path, group_column="domain"), _NearestMean()
    assert dataset.groups is not None
    names, score = np.array(dataset.class_names), jax.jit(partial(_scores, learner, {}))
    domains = dataset.groups[np.unique(dataset.labels, return_index=True)[1]]
    domain_of, inputs = dict(zip(names, domains, strict=True)), jax.device_put(dataset.inputs)
    draw = jax.jit(lambda source: source.tasks(np.arange(_NEW_TASKS)))

    def source(key: jax.Array, classes: np.ndarray) -> data.TaskSource:
        pool = data.class_pool(dataset, classes.tolist())
        return data.TaskSource(key, pool, inputs, ways=_WAYS, shots=shots, queries=60)

    def deal(number: int, *, is_related: bool, names_groups: bool) -> Row:
        random, key = np.random.default_rng(number), jax.random.key(number)
        among = names[domains == random.choice(domains)] if is_related else names
        mine = random.choice(among, _WAYS, replace=False)
        others, groups = source(key, np.setdiff1d(names, mine)), domain_of if names_groups else None
        calibration = calibrate_forecast(key, learner, {}, others, class_groups=groups)
        own = source(key, mine)
        # Without their names, all the deals share one compiled program.
        new = draw(own.replace(pool=own.pool.replace(class_names=("",) * _WAYS)))
        errors, bounds = 1 - np.asarray(score(new)["accuracy"]), calibration.bounds(new.support)
        exceeded = np.mean(errors > bounds + 1e-6)
        return {"error": errors.mean(), "forecast": bounds.mean(), "exceeded": exceeded}

    cases = {"random": (False, False), "related": (True, False), "named": (True, True)}
    numbers = {
        name: _means([deal(x, is_related=is_related, names_groups=named) for x in range(deals)])
        for name, (is_related, named) in cases.items()
    }
    write_json(out / "related_classes.json", numbers)
    return numbers


def time(path: Path, work: Path, /, shots: int = 4, splits: int = 5, out: Path = RESULTS) -> Row:
    """Runs with and without the order. Both then meet new patients' first readings."""
    columns: dict[str, Any] = {"task_column": "patient", "target_column": "hematocrit"}
    patients = data.load_dataset(path, **columns).task_names
    rows: dict[str, list[Row]] = {"random": [], "ordered": []}
    for seed in range(splits):
        split = write_split(work / f"split-{seed}.json", patients, seed)
        shared: Any = columns | {"data": path, "split": split, "seed": seed, "shots": shots}
        study = Study(None, work, method="biased-regularisation", **shared)
        trained = {"random": study.trained(), "ordered": study.trained(order_column="hours")}
        for name, found in rows.items():
            found.append(_in_time_order(trained[name], trained["ordered"].tasks("test")))
    numbers = {name: _means(found) for name, found in rows.items()}
    write_json(out / "time_order.json", numbers)
    return numbers


def _in_time_order(run: runs.TrainedRun, in_order: Any, deals: int = 40) -> Row:
    test, unit = run.tasks("test"), run.result["data"]["inputs"]["target"]["scale"] ** 2
    own, new = (tasks.tasks(np.arange(test.count)) for tasks in (test, in_order))
    errors = np.asarray(jax.jit(partial(_scores, run.learner))(run.state, new)["mse"])
    forecasts, exceeded = [], []
    for number in range(deals):
        order = np.random.default_rng(number).permutation(test.count)
        known, others = np.split(order, [_CALIBRATING_PATIENTS])
        calibration = calibrate_forecast(
            jax.random.key(number),
            run.learner,
            run.state,
            jax.tree.map(lambda leaf, known=known: leaf[known], own),
            loss=optax.squared_error,
        )
        forecasts.append(calibration.bounds(new.support)[others])
        exceeded.append(errors[others] > forecasts[-1])
    return {
        "reported": run.result["mse"]["mean"],
        "error": unit * errors.mean(),
        "forecast": unit * np.mean(forecasts),
        "exceeded": np.mean(exceeded),
    }


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"related": related, "time": time})
