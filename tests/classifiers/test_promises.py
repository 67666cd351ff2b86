"""Each promise, over many samples from a population so small that its errors are known exactly.

Each test also shows that the design which it replaces breaks the promise.
"""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from metalearn import runs
from metalearn.data import dataset_from_arrays

pytestmark = pytest.mark.slow

SAMPLES, CONTROLS, DELTA = 1000, 60, 0.05


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.ERROR, "metalearn")


def drawn(random, inputs):
    """Two draws of one input differ a little, so that they are no copies."""
    return inputs + random.normal(0, 1e-4, inputs.shape)


def is_rare(failures):
    return np.sum(failures) <= binom.ppf(0.99, len(failures), DELTA)


def is_kept_on_average(misses, level):
    return np.mean(misses) <= level + 3 * np.std(misses) / np.sqrt(len(misses))


def true_rates(classifier, x, y):
    """Whether its certificates are false, and how often its other answers miss."""
    is_wrong = np.array(classifier.predict(x).labels) != y.astype(str)
    answered, sets = classifier.confident(x, 0.15), classifier.predict_sets(x, 0.8)
    certain = classifier.predict_sets(x, 0.8, delta=DELTA)
    columns = [classifier.class_names.index(str(label)) for label in y]
    return {
        "bound fails": is_wrong.mean() > classifier.error_bound,
        "answers fail": is_wrong[answered].sum() > 0.15 * answered.sum(),
        "sets fail": 1 - certain[range(len(y)), columns].mean() > 0.2,
        "missed": 1 - sets[range(len(y)), columns].mean(),
        "turned away": 1 - classifier.familiar(x, 0.1).mean(),
        "answered": answered.mean(),
    }


def check_all(found):
    print(found.mean().round(3).to_dict())
    assert all(is_rare(found[name]) for name in ("bound fails", "answers fail", "sets fail"))
    assert is_kept_on_average(found["missed"], 0.2)
    assert is_kept_on_average(found["turned away"], 0.1)
    assert found["answered"].mean() > 0.2


def test_with_very_unequal_classes():
    random = np.random.default_rng(0)
    y = np.repeat(range(4), [380, 60, 35, 25])
    spreads = np.where(y, 0.5, 1.7)[:, None]
    x = 2.6 * np.eye(4)[y][:, 1:] + spreads * random.normal(size=(500, 3))

    def trial(seed, **options):
        rows = random.integers(500, size=300)
        support = dataset_from_arrays(drawn(random, x[rows]), y[rows])
        classifier = runs.adapt(support=support, penalty=1.0, seed=seed, **options)
        sets = classifier.predict_sets(x, 0.8, each_class=True)
        each = {f"missed {k}": 1 - sets[y == k, k].mean() for k in range(4)}
        return true_rates(classifier, x, y) | each

    check_all(found := pd.DataFrame(map(trial, range(SAMPLES))))
    assert all(is_kept_on_average(found[f"missed {k}"], 0.2) for k in range(4))

    equal = pd.DataFrame(trial(seed, equal_classes=True) for seed in range(CONTROLS))
    print(equal.mean().round(3).to_dict())
    assert not is_rare(equal["bound fails"])
    assert not is_rare(equal["sets fail"])
    assert equal["answered"].mean() < found["answered"].mean() / 2
    assert not is_kept_on_average(equal["missed"], 0.2)
    assert not is_kept_on_average(equal["turned away"], 0.1)


def test_with_copies():
    random = np.random.default_rng(1)
    y = np.repeat([0, 1], [350, 150])
    x = random.normal(size=(500, 40)) + np.outer(y, np.arange(40) < 2)

    def fails(seed, copies, **options):
        """None if it gives no certificate."""
        rows = random.integers(500, size=120 - copies)
        kept = np.append(range(len(rows)), random.integers(len(rows), size=copies))
        support = dataset_from_arrays(drawn(random, x[rows])[kept], y[rows][kept])
        found = runs.adapt(support=support, penalty=0.01, seed=seed, **options)
        error = np.mean(np.array(found.predict(x).labels) != y.astype(str))
        return None if found.error_bound is None else error > found.error_bound

    few = [fails(seed, copies=seed % 7) for seed in range(SAMPLES)]
    print(np.mean(few))
    assert None not in few
    assert is_rare(few)
    assert all(fails(seed, copies=10 + seed) is None for seed in range(CONTROLS))
    assert not is_rare([fails(seed, 80, independent_rows=True) for seed in range(CONTROLS)])


def test_with_groups():
    random = np.random.default_rng(2)
    y = np.repeat([0, 1], [120, 40])
    centres = random.normal(size=(160, 1, 20)) + 1.5 * np.outer(y, np.arange(20) < 3)[:, None]
    x = centres + 0.1 * random.normal(size=(160, 3, 20))
    everyone = x.reshape(-1, 20), y.repeat(3)

    def trial(seed, **options):
        people = random.integers(160, size=121)
        table = pd.DataFrame(drawn(random, x[people]).reshape(-1, 20)).add_prefix("x")
        table = table.assign(patient=np.arange(121).repeat(3), label=y[people].repeat(3))
        return true_rates(runs.adapt(support=table, penalty=0.01, seed=seed, **options), *everyone)

    check_all(pd.DataFrame(map(trial, range(SAMPLES))))
    by_rows = pd.DataFrame(trial(seed, independent_rows=True) for seed in range(CONTROLS))
    print(by_rows.mean().round(3).to_dict())
    assert not is_rare(by_rows["bound fails"])
    assert not is_rare(by_rows["sets fail"])
