"""PACOH on the Cauchy environment of its paper.

    python -m experiments.cauchy

Each seed has 20 training tasks of 20 points. It chooses among the priors on its own validation
tasks, and scores them on 100 test tasks of 20 points.
"""

from functools import partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

import metalearn
from experiments.figures import RESULTS, Row, write_json
from metalearn import Task
from metalearn.evaluation import mean_interval

_TRAIN_TASKS, _POINTS = 20, 20
_STDS = (0.25, 0.5, 1.0)
FAMILIES: dict[str, list[Row]] = {
    "linear mean": [{"mean_width": 0}],
    "learned mean": [{"network_std": std} for std in _STDS],
    "learned mean and kernel": [{"kernel_width": 32, "network_std": std} for std in _STDS],
}


def standardised(seed: int, tasks: int) -> tuple[list[Task], float]:
    """The training, validation and test tasks, and the unit of their targets."""
    source = metalearn.data.CauchyTasks(num_support=_POINTS, num_query=100)
    keys, counts = jax.random.split(jax.random.key(seed), 3), (_TRAIN_TASKS, _TRAIN_TASKS, tasks)
    parts = [source.sample(key, jnp.arange(n)) for key, n in zip(keys, counts, strict=True)]
    x, y = parts[0].support.inputs, parts[0].support.targets

    def scaled(examples: metalearn.Examples | None) -> metalearn.Examples:
        assert examples is not None
        inputs = (examples.inputs - x.mean((0, 1))) / x.std((0, 1))
        return examples.replace(inputs=inputs, targets=(examples.targets - y.mean()) / y.std())

    return [Task(x.id, scaled(x.support), scaled(x.query)) for x in parts], float(y.std())


def errors(options: Row, steps: int, key: jax.Array, parts: list[Task]) -> jax.Array:
    """The mean over tasks of the root mean squared error, on validation and on test tasks."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))
    learner = metalearn.pacoh(optimizer, num_tasks=_TRAIN_TASKS, **options)
    init_key, train_key, adapt_key = jax.random.split(key, 3)
    state, _ = jax.lax.scan(
        lambda state, key: learner.step(key, state, parts[0]),
        learner.init(init_key, parts[0]),
        jax.random.split(train_key, steps),
    )

    def error(task: Task) -> jax.Array:
        assert task.query is not None
        values = learner.predict(learner.adapt(adapt_key, state, task.support), task.query.inputs)
        return jnp.sqrt(jnp.square(values.ravel() - task.query.targets.ravel()).mean())

    return jnp.stack([jax.vmap(error)(tasks).mean() for tasks in parts[1:]])


def main(seeds: int = 5, steps: int = 1000, tasks: int = 100, out: Path = RESULTS) -> Row:
    """Writes `cauchy.json`."""
    drawn, found = [standardised(seed, tasks) for seed in range(seeds)], {}
    for name, grid in FAMILIES.items():
        tries = [jax.jit(partial(errors, options, steps)) for options in grid]
        scores = [
            unit * each(jax.random.key(seeds + seed), parts)
            for each, (seed, (parts, unit)) in product(tries, enumerate(drawn))
        ]
        found[name] = np.reshape(scores, (len(grid), seeds, 2))
    found["chosen"] = np.concatenate(list(found.values()))
    numbers = {}
    for name, by_try in found.items():
        validation, test = np.moveaxis(by_try, -1, 0)
        by_seed = test[validation.argmin(0), np.arange(seeds)]
        numbers[name] = {
            "rmse": mean_interval(by_seed)._asdict(),
            "validation": validation.mean(1).tolist(),
        }
    write_json(out / "cauchy.json", numbers)
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
