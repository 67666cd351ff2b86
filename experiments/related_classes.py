"""How often a forecast is exceeded when a new task's classes are related.

    python -m experiments.related_classes clinc150_domains.npz

The file is CLINC150's features, with each intent's domain in an array `domain`. The
domains are in `data/domains.json` of the repository `clinc/oos-eval`.
"""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from metalearn import Examples, Task, calibrate_forecast, data
from metalearn.evaluation import mean_interval, score_task
from metalearn.learners import Learner, LogisticRegression

_WAYS, _NEW_TASKS = 5, 10


class _NearestMean(LogisticRegression):
    def adapt(self, key: jax.Array, state: Any, support: Examples) -> Any:
        return support.class_means(support.inputs)

    def predict(self, adapted: Any, inputs: jax.Array) -> jax.Array:
        return 2 * inputs @ adapted.T - (adapted**2).sum(-1)


def _scores(learner: Learner, state: Any, tasks: Task) -> dict[str, jax.Array]:
    return jax.vmap(partial(score_task, jax.random.key(0), learner, state))(tasks)


def _means(rows: list[Row]) -> Row:
    return {name: mean_interval([row[name] for row in rows])._asdict() for name in rows[0]}


def main(path: Path, /, shots: int = 5, deals: int = 200, out: Path = RESULTS) -> Row:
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


if __name__ == "__main__":
    tyro.cli(main)
