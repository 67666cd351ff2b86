"""Times the classifier's features at a usual size and at ten times that, through both interfaces.

    python -m experiments.benchmarks.features intents/clinc150/train.csv

A command is a new process with an empty cache. A call in Python follows a like one on other rows,
so it leaves out imports and most compiling.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro

from experiments.benchmarks.commands import ROOT, seconds_of
from experiments.figures import RESULTS, Row, write_json
from metalearn import runs
from metalearn.training import default_devices

Call = Callable[[Path], Any]


def _classifier(folder: Path) -> Any:
    return runs.Classifier.load(folder.parent / "classifier")


FEATURES: dict[str, tuple[str, Call]] = {
    "sample": (
        "adapt --support {0}/sample.csv --out {0}/a",
        lambda x: runs.adapt(support=x / "sample.csv"),
    ),
    "texts": (
        "adapt --support {0}/texts.csv --out {0}/b",
        lambda x: runs.adapt(support=x / "texts.csv"),
    ),
    "held_out": (
        "adapt --support {0}/sample.csv --held-out {0}/test.csv --out {0}/c",
        lambda x: runs.adapt(support=x / "sample.csv", held_out=x / "test.csv"),
    ),
    "regression": (
        "adapt --support {0}/prices.csv --target-column price --out {0}/d",
        lambda x: runs.adapt(support=x / "prices.csv", target_column="price"),
    ),
    "predict": (
        "predict {0}/../classifier --inputs {0}/pile.csv --coverage 0.9 --each-class "
        "--probabilities --keep-columns region",
        lambda x: _classifier(x).predict_sets(x / "pile.csv", each_class=True),
    ),
    "score": (
        "score {0}/../classifier --data {0}/test.csv",
        lambda x: _classifier(x).score(x / "test.csv"),
    ),
    "suggest": (
        "suggest {0}/../classifier --inputs {0}/pile.csv",
        lambda x: _classifier(x).suggest(x / "pile.csv", 100),
    ),
}


def _table(count: int, random: np.random.Generator) -> pd.DataFrame:
    """Ten unequal classes, with 20 numbers and a category."""
    labels = random.choice(10, count, p=np.arange(10, 0, -1) / 55)
    numbers = random.normal(size=(count, 20)) + 2 * np.eye(20)[labels]
    frame = pd.DataFrame(numbers.round(3)).add_prefix("x")
    regions = random.choice(["north", "south", "east"], count)
    return frame.assign(region=regions, label=[f"class {x}" for x in labels])


def write_inputs(folder: Path, texts: pd.DataFrame, scale: int, seed: int) -> Path:
    """At a `scale` of 1, there are 400 examples, 1,000 test rows and a pile of 4,000."""
    folder.mkdir()
    random, count = np.random.default_rng(seed), 400 * scale
    prices = _table(count, random).drop(columns="label")
    tables = {
        "sample": _table(count, random),
        "test": _table(1000 * scale, random),
        "pile": _table(4000 * scale, random).drop(columns="label"),
        "prices": prices.assign(price=prices.x0 + random.normal(size=count).round(3)),
        "texts": texts.sample(count, random_state=seed),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def main(texts: Path, /, out: Path = RESULTS) -> None:
    """Writes `features.json`. The `texts` are a table of 4,000 labelled ones, or more."""
    default_devices()
    logging.disable(logging.WARNING)
    found: Row = {name: {"command": [], "python": []} for name in FEATURES}
    with tempfile.TemporaryDirectory() as place:
        root, table = Path(place), pd.read_csv(texts)
        os.environ["METALEARN_CACHE"] = str(root / "cache")
        first = write_inputs(root / "first", table, scale=1, seed=0)
        runs.adapt(support=first / "sample.csv", out=root / "classifier")
        for _, call in FEATURES.values():
            call(first)
        for scale in (1, 10):
            folder = write_inputs(root / str(scale), table, scale, seed=scale)
            for name, (line, call) in FEATURES.items():
                words = ["-m", "metalearn", *(word.format(folder) for word in line.split())]
                found[name]["command"].append(seconds_of([words], ROOT, folder / f"{name}-cache"))
                start = time.perf_counter()
                call(folder)
                found[name]["python"].append(time.perf_counter() - start)
    write_json(out / "features.json", found)


if __name__ == "__main__":
    tyro.cli(main)
