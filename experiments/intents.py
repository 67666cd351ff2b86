"""`adapt` on the standard few-shot files of CLINC150 and HWU64, beside scikit-learn.

    python -m experiments.intents accuracy intents/
    python -m experiments.intents backbones intents/
    python -m experiments.intents fine-tuning intents/ --name hwu64 --shots 5
    python -m experiments.intents draws intents/

The folder has `clinc150/` and `hwu64/`, each with `train_5.csv`, `train_10.csv`, `train.csv` and
`test.csv`. Whatever chooses a default is scored on the rest of `train.csv`.
"""

import csv
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import tyro
from sklearn.linear_model import LogisticRegressionCV

from experiments.figures import RESULTS, Row, write_json
from metalearn import Examples, certify_holdout, runs
from metalearn.backbones import load_backbone
from metalearn.learners import LogisticRegression
from metalearn.training import default_devices

SETS = ("clinc150", "hwu64")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BACKBONES = (
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


class Texts(NamedTuple):
    """Texts and their labels."""

    texts: list[str]
    labels: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a table of `text` and `label`."""
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return cls([row["text"] for row in rows], np.array([row.get("label") for row in rows]))

    def take(self, rows: Any) -> "Texts":
        """Some of them."""
        return Texts([self.texts[row] for row in rows], self.labels[rows])

    def distinct(self) -> "Texts":
        """Each text once."""
        return self.take(np.sort(np.unique(self.texts, return_index=True)[1]))


def few_shot(folder: Path, shots: int) -> Texts:
    """A standard file. One shot is each class's first row of the 5-shot file."""
    found = Texts.read(folder / f"train_{max(shots, 5)}.csv")
    return found if shots > 1 else found.take(np.unique(found.labels, return_index=True)[1])


def validation(folder: Path, support: Texts, each: int) -> Texts:
    """So many of each class from the rest of `train.csv`."""
    pool, known = Texts.read(folder / "train.csv"), set(support.texts)
    pool = pool.take([row for row, text in enumerate(pool.texts) if text not in known])
    return pool.take(drawn(pool.labels, each, 0)[0])


def drawn(labels: np.ndarray, shots: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows of each class, and all the other rows."""
    order = np.random.default_rng(seed).permutation(len(labels))
    chosen = np.concatenate([order[labels[order] == x][:shots] for x in np.unique(labels)])
    return chosen, np.setdiff1d(order, chosen)


def class_shares(labels: np.ndarray) -> np.ndarray:
    """Weights that count each class equally."""
    _, own, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (sizes[own] * len(sizes))


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error, over 15 bins."""
    bins = np.minimum(15 * confidences, 14).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def scikit_learn(inputs: np.ndarray, labels: np.ndarray) -> Any:
    """Logistic regression with a cross-validated penalty, or at one shot with its default one."""
    folds = min(5, np.unique(labels, return_counts=True)[1].min())
    with warnings.catch_warnings(action="ignore"):
        if folds < 2:
            from sklearn.linear_model import LogisticRegression as Plain

            return Plain().fit(inputs, labels)
        return LogisticRegressionCV(cv=folds).fit(inputs, labels)


def measured(classifier: Any, test: Texts) -> Row:
    """A classifier's accuracy, its calibration and its certificate."""
    found = classifier.predict(test.texts)
    is_right = np.array(found.labels) == test.labels
    ece = calibration_error(found.probabilities.max(1), is_right)
    return {"accuracy": is_right.mean(), "ece": ece, "bound": classifier.error_bound}


def added(name: str, entries: Row, out: Path) -> Row:
    """Adds to a file of results, so that long measurements can be made one at a time."""
    earlier = json.loads(path.read_text()) if (path := out / f"{name}.json").exists() else {}
    write_json(path, numbers := earlier | entries)
    return numbers


def _cases(folder: Path, shots: tuple[int, ...]) -> Iterator[tuple[str, Texts, Texts]]:
    for name in SETS:
        for count in shots:
            test = Texts.read(folder / name / "test.csv")
            yield f"{name} {count}", few_shot(folder / name, count), test


def accuracy(folder: Path, /, out: Path = RESULTS) -> None:
    """Writes `intents.json`: the default backbone, on `test.csv`."""
    embed, numbers = load_backbone(MINILM).embed, {}
    for case, support, test in _cases(folder, (1, 5, 10)):
        peer = scikit_learn(embed(support.texts), support.labels)
        chances = peer.predict_proba(embed(test.texts))
        is_right = peer.classes_[chances.argmax(1)] == test.labels
        ece = calibration_error(chances.max(1), is_right)
        ways: dict[str, Any] = {
            "default": {"support": support},
            "all": {"support": support, "certify": False},
            "no names": {"support": support, "certify": False, "class_names": False},
            "names alone": {"classes": sorted(set(support.labels))},
        }
        numbers[case] = {name: measured(runs.adapt(**x), test) for name, x in ways.items()}
        numbers[case]["scikit-learn"] = {"accuracy": is_right.mean(), "ece": ece}
    write_json(out / "intents.json", numbers)


def backbones(folder: Path, /, out: Path = RESULTS) -> None:
    """Writes `text_backbones.json`: each backbone at five shots, on validation texts."""
    for trunk in BACKBONES:
        row: Row = {}
        for name in SETS:
            others = validation(folder / name, support := few_shot(folder / name, 5), each=8)
            classifier = runs.adapt(support=support, certify=False, trunk=f"hf:{trunk}")
            row[name] = measured(classifier, others)["accuracy"]
        # These are in no cache.
        new, start = [f"{text} {time.time():.0f}" for text in others.texts], time.perf_counter()
        classifier.predict(new)
        row["texts_a_second"] = len(new) / (time.perf_counter() - start)
        added("text_backbones", {trunk: row}, out)


def fine_tuning(
    folder: Path,
    /,
    name: str,
    shots: int = 5,
    trunk: str = MINILM,
    on_validation: bool = False,
    out: Path = RESULTS,
) -> None:
    """Adds to `fine_tuning.json`, with the frozen backbone beside it."""
    support, row = few_shot(folder / name, shots), {}
    test = Texts.read(folder / name / "test.csv")
    test = validation(folder / name, support, each=15) if on_validation else test
    for way in ("frozen", "tuned"):
        start, cpu_start = time.perf_counter(), time.process_time()
        options: Any = {"trunk": f"hf:{trunk}", "fine_tune": way == "tuned"}
        classifier = runs.adapt(support=support, certify=False, **options)
        times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
        row[way] = measured(classifier, test) | times
    print(row)
    if not on_validation:
        added("fine_tuning", {f"{name} {shots} {trunk}": row}, out)


def draws(folder: Path, /, count: int = 10, out: Path = RESULTS) -> None:
    """Writes `held_out_share.json`: ten random texts a class, with two or six held out."""
    backbone, numbers = load_backbone(MINILM), {}
    for name in SETS:
        pool, rows = Texts.read(folder / name / "train.csv").distinct(), []
        features, (names, labels) = backbone.embed(pool.texts), np.unique_inverse(pool.labels)
        for seed in range(count):
            chosen, others = drawn(labels, 10, seed)
            shares, inputs = class_shares(labels[others]), features[others]
            ours = runs.adapt(support=(features[chosen], labels[chosen]), seed=seed)
            errors = np.array(ours.predict(inputs).labels, int) != labels[others]
            columns: Any = features[chosen], labels[chosen], chosen >= 0
            support, learner = Examples(*columns, num_classes=len(names)), LogisticRegression(0.03)
            six = certify_holdout(jax.random.key(seed), learner, {}, support, fit_fraction=0.4)
            six_errors = np.asarray(six.predict(inputs)).argmax(1) != labels[others]
            rows.append([shares @ errors, ours.error_bound, shares @ six_errors, six.bound])
        keys = "error", "bound", "error_with_six", "bound_with_six"
        numbers[name] = dict(zip(keys, np.array(rows).mean(0).tolist(), strict=True))
    write_json(out / "held_out_share.json", numbers)


if __name__ == "__main__":
    default_devices()
    commands: Any = (accuracy, backbones, fine_tuning, draws)
    tyro.extras.subcommand_cli_from_dict({x.__name__.replace("_", "-"): x for x in commands})
