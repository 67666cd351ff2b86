"""How much `--max-error` answers from a random sample, beside a split in halves.

    python -m experiments.confident atis.csv

The table has `text` and `label`. Both ways get the same features, and neither gets the names.
"""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from experiments.figures import RESULTS, Row, write_json
from metalearn import runs
from metalearn.evaluation import mean_interval

_LEVEL, _DELTA, _SIZE = 0.05, 0.05, 400


def _in_halves(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tuned logistic regression on one half, and a sequence of exact binomial tests on the other.

    It starts at the threshold that the first half's cross-validation favours.
    """
    (x, tested), (y, truth) = np.split(x, 2), np.split(y, 2)
    classes, own = np.unique(y, return_inverse=True)

    def out_of_fold(strength: float) -> np.ndarray:
        model = LogisticRegression(C=strength)
        return cross_val_predict(model, x, own, cv=KFold(5), method="predict_proba")

    def tails(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        answered = probabilities.max(1) >= thresholds[:, None]
        wrong = answered & (classes[probabilities.argmax(1)] != labels)
        return binom.cdf(wrong.sum(1), answered.sum(1), _LEVEL)

    tried = {strength: out_of_fold(strength) for strength in (1, 10, 100, 1000)}
    best = max(tried, key=lambda c: np.log(tried[c][range(len(y)), own].clip(min=1e-6)).sum())
    thresholds = np.append(np.quantile(tried[best].max(1), np.arange(49, 0, -1) / 50), 0)
    thresholds = thresholds[tails(tried[best], y).argmin() :]
    model = LogisticRegression(C=best).fit(x, y)
    passed = np.cumprod(tails(model.predict_proba(tested), truth) <= _DELTA).sum()
    least = np.append(np.inf, thresholds)[passed]
    return model.predict(new), model.predict_proba(new).max(1) >= least


def main(texts: Path, /, draws: int = 100, out: Path = RESULTS) -> None:
    """Writes `confident.json`: means over the draws, each scored on all the other rows."""
    table = pd.read_csv(texts)
    rows: list[Row] = []
    x, y = runs.embed(table["text"].tolist())["x"], table["label"].to_numpy(str)
    for seed in range(draws):
        given, new = np.split(np.random.default_rng(seed).permutation(len(y)), [_SIZE])
        ours = runs.adapt(support=(x[given], y[given]), seed=seed)
        ways = {
            "ours": (ours.predict(x[new]).labels, ours.confident(x[new], _LEVEL)),
            "halves": _in_halves(x[given], y[given], x[new]),
        }
        rows.append(row := {})
        for way, (labels, answered) in ways.items():
            is_wrong = labels != y[new]
            row[f"{way} accuracy"], row[f"{way} answered"] = 1 - is_wrong.mean(), answered.mean()
            row[f"{way} any"] = answered.any()
            row[f"{way} exceeded"] = is_wrong[answered].sum() > _LEVEL * answered.sum()
    numbers = {name: mean_interval([row[name] for row in rows])._asdict() for name in rows[0]}
    write_json(out / "confident.json", numbers)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tyro.cli(main)
