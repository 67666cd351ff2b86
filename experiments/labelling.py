"""What suggested labels save, whether their certificate holds, and which labels are doubted.

    python -m experiments.labelling curves features/
    python -m experiments.labelling names intents/
    python -m experiments.labelling flipped features/
    python -m experiments.labelling certificates
    python -m experiments.labelling speed

`features/` holds what `metalearn embed` makes of `clinc150_train`, `clinc150_test`, `hwu64_train`,
`hwu64_test`, `atis` and `caltech101`, as `.npz` files.
"""

import csv
import logging
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tyro

from experiments.figures import RESULTS, Row
from experiments.intents import SETS, Texts, added
from metalearn import classifiers, runs
from metalearn.evaluation import mean_interval
from metalearn.training import default_devices

PILES = (*SETS, "unequal", "atis", "caltech101")
_PILE, _ROUND, _MOST_CHOSEN, _RANDOM = 4000, 100, 400, (100, 200, 400, 750)
_SMALLEST_SHARE = 1 / 40


class Labelled(NamedTuple):
    """Inputs, their labels, and how much each counts in an accuracy."""

    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, rows: Any) -> "Labelled":
        """Some of them."""
        return Labelled(*(column[rows] for column in self))

    def accuracy(self, classifier: Any) -> float:
        """The share that a classifier gets right."""
        is_right = np.array(classifier.predict(self.inputs).labels) == self.labels
        return float(np.average(is_right, weights=self.weights))


def _read(path: Path) -> Labelled:
    with np.load(path.with_suffix(".npz")) as file:
        return Labelled(file["x"], file["y"], np.ones(len(file["y"])))


def _pile_and_test(folder: Path, name: str, seed: int) -> tuple[Labelled, Labelled]:
    """The pile is in a random order."""
    random = np.random.default_rng(seed)
    if name in {"atis", "caltech101"}:
        rows = random.permutation(len((every := _read(folder / name)).labels))
        return every.take(rows[1000:][:_PILE]), every.take(rows[:1000])
    source = "hwu64" if name == "unequal" else name
    pile, test = (_read(folder / f"{source}_{part}") for part in ("train", "test"))
    if name == "unequal":
        names = random.permutation(np.unique(pile.labels))
        shares = dict(zip(names, np.geomspace(1, _SMALLEST_SHARE, len(names)), strict=True))
        pile = pile.take(random.random(len(pile.labels)) < [shares[x] for x in pile.labels])
        test = test._replace(weights=np.array([shares[x] for x in test.labels]))
    return pile.take(random.permutation(len(pile.labels))[:_PILE]), test


def _fitted(pile: Labelled, rows: Any, **options: Any) -> Any:
    return runs.adapt(support=pile.take(rows)[:2], certify=False, **options)


def _rounds(pile: Labelled, way: str, classifier: Any, **options: Any) -> Iterator[tuple[int, Any]]:
    """The number of labels and the classifier, after each round."""
    rows = list[int]()
    while len(rows) < _MOST_CHOSEN:
        if way == "suggested":
            rows += map(int, classifiers.suggest(classifier, pile.inputs, _ROUND)["index"])
        elif classifier:
            surest = classifier.predict(pile.inputs).probabilities.max(1)
            surest[rows] = np.inf
            rows += np.argsort(surest)[:_ROUND].tolist()
        else:
            rows += range(_ROUND)
        yield len(rows), (classifier := _fitted(pile, rows, **options))


def _means(rows: list[Row]) -> Row:
    return {name: mean_interval([row[name] for row in rows])._asdict() for name in rows[0]}


def curves(
    folder: Path, /, piles: tuple[str, ...] = PILES, draws: int = 5, out: Path = RESULTS
) -> None:
    """Adds to `labelling.json`: accuracy by the number of labels, starting from nothing."""
    for name in piles:
        rows = []
        for seed in range(draws):
            pile, test = _pile_and_test(folder, name, seed)
            row = {f"random {x}": test.accuracy(_fitted(pile, range(x))) for x in _RANDOM}
            for way in ("suggested", "least sure"):
                row |= {f"{way} {x}": test.accuracy(y) for x, y in _rounds(pile, way, None)}
            rows.append(row | {"lead": row["suggested 400"] - row["random 750"]})
        print(name, added("labelling", {name: _means(rows)}, out)[name], flush=True)


def names(folder: Path, /, draws: int = 5, out: Path = RESULTS) -> None:
    """Adds to `labelling.json`: the same from texts, starting from the classes' names."""
    for name in SETS:
        every, test = (
            Labelled(np.array(texts, object), labels, np.ones(len(labels)))
            for texts, labels in (Texts.read(folder / name / f"{x}.csv") for x in ("train", "test"))
        )
        classes, rows = np.unique(every.labels).tolist(), []
        for seed in range(draws):
            pile = every.take(np.random.default_rng(seed).permutation(len(every.labels))[:_PILE])
            *_, (_, last) = _rounds(pile, "suggested", runs.adapt(classes=classes), classes=classes)
            ours = test.accuracy(last)
            theirs = test.accuracy(_fitted(pile, range(750), classes=classes))
            rows.append({"suggested 400": ours, "random 750": theirs, "lead": ours - theirs})
        key = f"{name} with names"
        print(key, added("labelling", {key: _means(rows)}, out)[key], flush=True)


def flipped(folder: Path, /, draws: int = 5, out: Path = RESULTS) -> None:
    """Adds to `labelling.json`: how many of 20 wrong labels in 400 are among 25 doubted ones."""
    found = {}
    for name, ways in (
        ("clinc150", 20),
        ("hwu64", 20),
        ("caltech101", 20),
        ("atis", 0),
        ("hwu64", 0),
    ):
        counts = []
        for seed in range(draws):
            random, pile = np.random.default_rng(seed), _pile_and_test(folder, name, seed)[0]
            classes = random.permutation(np.unique(pile.labels))[: ways or None]
            some = pile.take(np.flatnonzero(np.isin(pile.labels, classes))[:400])
            classes = np.unique(some.labels)
            for row in range(20):
                some.labels[row] = random.choice(classes[classes != some.labels[row]])
            doubted = _fitted(some, slice(None)).doubtful_labels[:25]
            counts.append(sum(int(x.place.removeprefix("row ")) < 20 for x in doubted))
        found[f"{name} {ways or 'all'}"] = counts
    print(added("labelling", {"flipped": found}, out)["flipped"])


def _clusters(random: np.random.Generator, count: int) -> Labelled:
    """Three classes of unequal sizes, which overlap."""
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    inputs = (random.normal(size=(count, 6)) + 2 * np.eye(3, 6)[labels]).astype(np.float32)
    return Labelled(inputs, np.array(list("abc"))[labels], np.ones(count))


def _filled_in(path: Path, columns: dict[str, list[str]], pile: Labelled) -> Path:
    columns["label"] = [pile.labels[int(row)] for row in columns["index"]]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def certificates(draws: int = 200, rounds: int = 3, out: Path = RESULTS) -> None:
    """Adds to `labelling.json`: how often a bound is false, after some rounds of choosing."""
    new, rows = _clusters(np.random.default_rng(draws), 50_000), list[Row]()
    for seed in range(draws):
        pile, classifier = _clusters(np.random.default_rng(seed), 600), None
        with tempfile.TemporaryDirectory() as folder:
            sample = classifiers.suggest(None, pile.inputs, 120, at_random=True)
            files, looks = [_filled_in(Path(folder, "sample.csv"), sample, pile)], []
            chosen = list[int]()
            for number in range(rounds):
                found = classifiers.suggest(classifier, pile.inputs, 60)
                files.append(_filled_in(Path(folder, f"{number}.csv"), found, pile))
                chosen += map(int, found["index"])
                classifier = runs.adapt(support=files)
                looks.append((classifier.error_bound or 1, 1 - new.accuracy(classifier)))
            shared = runs.adapt(support=files, delta=0.05 / rounds).error_bound
        # The pile is in a random order, so this is a sample of what choosing has left of it.
        left = pile.take(np.setdiff1d(range(len(pile.labels)), chosen)[:120])
        naive = runs.adapt(support=pile.take(chosen)[:2], held_out=left[:2])
        (bound, error), (best, its_error) = looks[-1], min(looks)
        rows.append({"bound": bound, "error": error, "bound with δ shared": shared})
        rows[-1] |= {"last": error > bound, "best": its_error > best}
        rows[-1] |= {"any": any(x < y for x, y in looks)}
        rows[-1] |= {"leftover": 1 - new.accuracy(naive) > (naive.error_bound or 1)}
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    print(added("labelling", {"certificates": means | {"draws": draws}}, out)["certificates"])


def speed(out: Path = RESULTS) -> None:
    """Adds to `labelling.json`: this process's cost of suggesting 100 of 100,000 vectors."""
    random = np.random.default_rng(0)
    labels = random.integers(150, size=100_000)
    inputs = random.standard_normal((len(labels), 384), np.float32)
    inputs += 0.5 * random.standard_normal((150, 384), np.float32)[labels]
    classifier = runs.adapt(support=(inputs[:600], labels[:600]), certify=False)
    start = time.process_time()
    classifiers.suggest(classifier, inputs, 100)
    found = {"cpu seconds": time.process_time() - start}
    found["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(added("labelling", {"speed": found}, out)["speed"])


if __name__ == "__main__":
    default_devices()
    logging.getLogger("metalearn").setLevel(logging.ERROR)
    commands = curves, names, flipped, certificates, speed
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in commands})
