"""`adapt` on random samples of real data, beside tuned logistic and ridge regression.

    python -m experiments.samples samples/

The folder has `classes/` and `texts/`, of tables with a `label`, and `numbers/`, with a `target`.
"""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from experiments.figures import RESULTS, Row, write_json
from metalearn import runs
from metalearn.training import default_devices

_MOST_TEXTS, _BINS = 1500, 10


def _prepared(model: Any) -> Any:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = (numbers, make_column_selector(dtype_include="number"))
    return make_pipeline(make_column_transformer(columns, remainder=categories), model)


def _log_likelihood(model: Any, inputs: Any, labels: np.ndarray) -> float:
    """A fold may have a class that the others lack."""
    own = (model.predict_proba(inputs) * (model.classes_ == labels[:, None])).sum(1)
    return float(np.log(own.clip(min=1e-6)).mean())


def _classes(inputs: Any, labels: np.ndarray, is_given: np.ndarray, seed: int) -> Row:
    support, new, truth = (inputs[is_given], labels[is_given]), inputs[~is_given], labels[~is_given]
    grid = {"C": np.geomspace(0.01, 1000, 6)}
    theirs = GridSearchCV(LogisticRegression(), grid, scoring=_log_likelihood, cv=KFold(5))
    theirs = _prepared(theirs) if isinstance(inputs, pd.DataFrame) else theirs
    whole, certified = (runs.adapt(support=support, certify=x, seed=seed) for x in (False, True))
    found = certified.predict(new)
    is_right, sureness = np.array(found.labels) == truth, found.probabilities.max(1)
    gaps = np.bincount((_BINS * sureness).astype(int), sureness - is_right)
    bound = certified.error_bound
    return {
        "scikit-learn": np.mean(theirs.fit(*support).predict(new) == truth),
        "all": np.mean(np.array(whole.predict(new).labels) == truth),
        "certified": is_right.mean(),
        "ece": np.abs(gaps).sum() / len(truth),
        "has_bound": bound is not None,
        "bound": 1 if bound is None else bound,
        "bound_failed": bound is not None and bound < 1 - is_right.mean(),
    }


def _numbers(table: pd.DataFrame, is_given: np.ndarray, seed: int) -> Row:
    inputs, targets = table.drop(columns="target"), table["target"].to_numpy()
    theirs = _prepared(RidgeCV(np.geomspace(1e-3, 1e4, 29))).fit(
        inputs[is_given], targets[is_given]
    )
    options: Any = {"support": table[is_given], "target_column": "target", "seed": seed}
    whole, split = (runs.adapt(certify=x, **options) for x in (False, True))
    new, truth = inputs[~is_given], targets[~is_given]
    lower, upper = split.predict_intervals(new, 0.9).T
    return {
        "scikit-learn": np.square(theirs.predict(new) - truth).mean(),
        "all": np.square(whole.predict(new).values - truth).mean(),
        "certified": np.square(split.predict(new).values - truth).mean(),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
    }


def main(folder: Path, /, draws: int = 20, out: Path = RESULTS) -> None:
    """Writes `samples.json`: means over the draws, each scored on all the other rows."""
    numbers = {}
    for path in sorted(folder.glob("*/*.csv")):
        table, kind = pd.read_csv(path), path.parent.name
        if kind == "texts":
            inputs = runs.embed((table := table[:_MOST_TEXTS])["text"].tolist())["x"]
        elif kind == "classes":
            inputs = table.drop(columns="label")
        for size in (100, 400):
            rows = []
            for seed in range(draws):
                is_given = np.random.default_rng(seed).permutation(len(table)) < size
                if kind == "numbers":
                    rows.append(_numbers(table, is_given, seed))
                else:
                    rows.append(_classes(inputs, table["label"].to_numpy(str), is_given, seed))
            numbers[f"{kind} {path.stem} {size}"] = pd.DataFrame(rows).mean().to_dict()
        write_json(out / "samples.json", numbers)


if __name__ == "__main__":
    default_devices()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tyro.cli(main)
