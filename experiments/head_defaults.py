"""Chooses the penalty of the head that `adapt` fits when it has no run.

    python -m experiments.head_defaults cifar.npz:cifar-fs caltech101.npz clinc.npz

Each argument is a file of features, as `metalearn embed` writes, and perhaps its split. Only
validation classes are used. Every penalty gets the same tasks.
"""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

from experiments.figures import RESULTS, Row, write_json
from metalearn import Task, data
from metalearn.evaluation import accuracy
from metalearn.learners import LogisticRegression

PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
CLASS_SIZES = {"2": [2] * 5, "8": [8] * 5, "20": [20] * 5, "20, 20, 20, 20, 3": [20] * 4 + [3]}
QUERIES = 10


def task_accuracy(penalty: float, sizes: Array, task: Task) -> Array:
    """After fitting the first `sizes[c]` examples of each class c."""
    learner, shots = LogisticRegression(penalty), len(task.support.mask) // len(sizes)
    mask = (jnp.arange(shots) < sizes[:, None]).ravel()
    fitted = learner.adapt(jax.random.key(0), {}, task.support.replace(mask=mask, balanced=True))
    assert task.query is not None
    return accuracy(learner.predict(fitted, task.query.inputs), task.query)


def main(files: tuple[str, ...], /, tasks: int = 100, out: Path = RESULTS) -> Row:
    """Writes `head_defaults.json`."""
    score = jax.jit(
        lambda penalty, sizes, batch: jax.lax.map(partial(task_accuracy, penalty, sizes), batch)
    )
    found: Row = {}
    for path, _, split in (file.partition(":") for file in files):
        dataset = data.load_dataset(path)
        pool = data.class_pool(
            dataset, data.load_split(split or "default", dataset.class_names).val
        )
        inputs, key = jnp.asarray(dataset.inputs), jax.random.key(0)
        batch = data.TaskSource(key, pool, inputs, ways=5, shots=20, queries=QUERIES).tasks(
            jnp.arange(tasks)
        )
        found[dataset.name] = {
            name: [float(score(penalty, jnp.array(sizes), batch).mean()) for penalty in PENALTIES]
            for name, sizes in CLASS_SIZES.items()
        }
    means = np.mean([row for by_sizes in found.values() for row in by_sizes.values()], axis=0)
    numbers = {"penalties": PENALTIES, "accuracy": found, "mean": means.tolist()}
    write_json(
        out / "head_defaults.json", numbers := numbers | {"chosen": PENALTIES[means.argmax()]}
    )
    return numbers


if __name__ == "__main__":
    tyro.cli(main)
