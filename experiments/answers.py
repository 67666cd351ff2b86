"""The guarantees for each answer: what they cost, how often they fail, and MAPIE beside them.

    python -m experiments.answers held-out intents/ caltech101.npz
    python -m experiments.answers mapie intents/ caltech101.npz

Supports and new inputs are drawn from one pool. `mapie` needs the `bench` extra.
"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

from experiments.figures import RESULTS, Row
from experiments.intents import MINILM, SETS, Texts, added, class_shares, drawn, scikit_learn
from metalearn import data, runs
from metalearn.backbones import load_backbone
from metalearn.evaluation import mean_interval
from metalearn.training import default_devices

_SHOTS, _QUERIES = 10, 20
_LEVELS = (0.9, 0.1), (0.95, 0.05)


def _pools(folder: Path, photos: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in SETS:
        pool = Texts.read(folder / name / "train.csv").distinct()
        yield name, np.array(pool.texts, object), pool.labels
    found = data.load_dataset(photos)
    yield "photos", found.inputs, np.array(found.class_names)[found.labels]


def _split(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    chosen, others = drawn(labels, _SHOTS, seed)
    return chosen, others[drawn(labels[others], _QUERIES, seed)[0]]


def _means(rows: list[Row]) -> Row:
    return {name: mean_interval([row[name] for row in rows])._asdict() for name in rows[0]}


def held_out(folder: Path, photos: Path, /, draws: int = 20, out: Path = RESULTS) -> None:
    """Adds to `answers.json`."""
    off_topic = Texts.read(folder / "clinc150" / "out_of_scope.csv").texts
    for name, inputs, labels in _pools(folder, photos):
        rows = []
        for seed in range(draws):
            chosen, others = _split(labels, seed)
            found, row = (
                runs.adapt(support=(inputs[chosen], labels[chosen]), seed=seed),
                dict[str, Any](),
            )
            for coverage, max_error in _LEVELS:
                asked = {"coverage": coverage, "max_error": max_error, "turn_away": 0.05}
                card = found.score((inputs[others], labels[others]), **asked)
                _, sets, answers, turned = card.checks
                row |= {
                    f"size {coverage}": sets.benefit["labels in a set"],
                    f"coverage {coverage}": 1 - (sets.measured or 0),
                    f"answered {max_error}": answers.benefit["share answered"],
                    f"wrong {max_error}": answers.benefit["share answered"]
                    * (answers.measured or 0),
                    f"exceeded {max_error}": (answers.measured or 0) > max_error,
                    "turned away": turned.measured,
                    "accuracy": card.accuracy,
                }
            if name == "clinc150":
                row["caught"] = 1 - found.familiar(off_topic, turn_away=0.05).mean()
            rows.append(row)
        print(name, added("answers", {name: _means(rows)}, out)[name])


def _ours(inputs: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    return runs.adapt(support=(inputs, labels)).predict_sets(new, 0.95)


def _split_conformal(inputs: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    from mapie.classification import SplitConformalClassifier

    held, fitted = drawn(labels, 2, 0)
    peer = SplitConformalClassifier(scikit_learn(inputs[fitted], labels[fitted]), 0.95)
    return peer.conformalize(inputs[held], labels[held]).predict_set(new)[1][..., 0]


def _cross_conformal(inputs: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    from mapie.classification import CrossConformalClassifier
    from sklearn.linear_model import LogisticRegression

    tuned = LogisticRegression(C=np.ravel(scikit_learn(inputs, labels).C_)[0])
    peer = CrossConformalClassifier(tuned, 0.95, cv=5, random_state=0)
    return peer.fit_conformalize(inputs, labels).predict_set(new)[1][..., 0]


def mapie(folder: Path, photos: Path, /, draws: int = 5, out: Path = RESULTS) -> None:
    """Adds to `mapie.json`: sets at 95%, from the same features and examples."""
    warnings.simplefilter("ignore")
    ways = {"ours": _ours, "split": _split_conformal, "cross": _cross_conformal}
    for name, given, names in _pools(folder, photos):
        inputs = given if given.ndim == 2 else load_backbone(MINILM).embed(given.tolist())
        labels, rows = np.unique_inverse(names)[1], {way: list[Row]() for way in ways}
        for seed in range(draws):
            chosen, others = _split(labels, seed)
            shares, truth = class_shares(labels[others]), (np.arange(len(others)), labels[others])
            for way, sets_of in ways.items():
                jax.clear_caches()  # A user waits for the compiling too.
                start = time.perf_counter()
                sets = sets_of(inputs[chosen], labels[chosen], inputs[others])
                row = {"size": shares @ sets.sum(1), "coverage": shares @ sets[truth]}
                rows[way].append(row | {"seconds": time.perf_counter() - start})
        print(added("mapie", {name: {way: _means(x) for way, x in rows.items()}}, out)[name])


if __name__ == "__main__":
    default_devices()
    tyro.extras.subcommand_cli_from_dict({"held-out": held_out, "mapie": mapie})
