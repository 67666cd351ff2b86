"""The head that tunes itself beside scikit-learn's, and what the classes' names add to photos.

    python -m experiments.heads against caltech101.npz clinc150_minilm.npz
    python -m experiments.heads siglip cifar100.npz

`against` takes files of features, as `metalearn embed` writes, and adds scikit-learn's own tables.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from sklearn import datasets
from sklearn.preprocessing import StandardScaler

from experiments.figures import RESULTS, Row, write_json
from experiments.intents import added, class_shares, drawn, scikit_learn
from metalearn import data, runs
from metalearn.evaluation import mean_interval
from metalearn.training import default_devices

SIGLIP = "hf:google/siglip-base-patch16-224"
_TABLES = {"wine": 3, "iris": 3, "breast_cancer": 2, "digits": 10}


def _tasks(labels: np.ndarray, ways: int, shots: int, count: int) -> Iterator[list[np.ndarray]]:
    """The rows of each task's support, and of up to 30 queries a class."""
    for seed in range(count):
        classes = np.random.default_rng(seed).choice(np.unique(labels), ways, replace=False)
        rows = np.flatnonzero(np.isin(labels, classes))
        chosen, others = (rows[x] for x in drawn(labels[rows], shots, seed))
        yield [chosen, others[drawn(labels[others], 30, seed)[0]]]


def _accuracy(predicted: Any, labels: np.ndarray) -> float:
    return float(class_shares(labels) @ (np.array(predicted).astype(str) == labels.astype(str)))


def against(files: tuple[Path, ...], /, out: Path = RESULTS) -> None:
    """Writes `heads.json`."""
    cases, numbers = [], {}
    for dataset in map(data.load_dataset, files):
        for ways in (2, 5, 20, len(dataset.class_names)):
            count = 20 if ways < 20 else 5 if ways == 20 else 1
            cases += [
                (dataset.name, dataset.inputs, dataset.labels, ways, x, count) for x in (3, 10)
            ]
    for name, ways in _TABLES.items():
        table = getattr(datasets, f"load_{name}")()
        inputs = StandardScaler().fit_transform(table.data)
        cases += [(name, inputs, table.target, ways, shots, 10) for shots in (3, 10, 30)]
    for name, inputs, labels, ways, shots, count in cases:
        ours, theirs = [], []
        for chosen, others in _tasks(labels, ways, shots, count):
            support = inputs[chosen], labels[chosen]
            found = runs.adapt(support=support, certify=False).predict(inputs[others])
            ours.append(_accuracy(found.labels, labels[others]))
            theirs.append(_accuracy(scikit_learn(*support).predict(inputs[others]), labels[others]))
        numbers[f"{name} {ways} {shots}"] = {"ours": np.mean(ours), "scikit-learn": np.mean(theirs)}
    write_json(out / "heads.json", numbers)


def siglip(path: Path, /, part: str = "test", each: int = 25, out: Path = RESULTS) -> Row:
    """Adds to `siglip.json`: 5-way tasks from the first images of a part's CIFAR-FS classes."""
    dataset, numbers = data.load_dataset(path), {}
    dataset = dataset.select(
        sorted(getattr(data.load_split("cifar-fs", dataset.class_names), part))
    )
    classes = range(len(dataset.class_names))
    rows = np.concatenate([np.flatnonzero(dataset.labels == x)[:each] for x in classes])
    images, labels = dataset.inputs[rows], np.array(dataset.class_names)[dataset.labels[rows]]
    for shots in (1, 5):
        accuracy: dict[bool, list[float]] = {True: [], False: []}
        bounds: dict[bool, list[float]] = {True: [], False: []}
        for chosen, others in _tasks(labels, 5, shots, 50):
            for named in accuracy:
                support = images[chosen], labels[chosen]
                ours = runs.adapt(support=support, trunk=SIGLIP, class_names=named)
                accuracy[named].append(
                    _accuracy(ours.predict(images[others]).labels, labels[others])
                )
                bounds[named] += [] if ours.error_bound is None else [ours.error_bound]
        for named, scores in accuracy.items():
            numbers[f"{part} {shots} {'names' if named else 'none'}"] = {
                "accuracy": mean_interval(scores)._asdict(),
                "certified": len(bounds[named]) / len(scores),
                "bound": np.mean(bounds[named]) if bounds[named] else None,
            }
    return added("siglip", numbers, out)


if __name__ == "__main__":
    default_devices()
    tyro.extras.subcommand_cli_from_dict({"against": against, "siglip": siglip})
