"""PACOH in a run, and the intervals that its spread gives."""

import numpy as np
import pandas as pd
import pytest

from metalearn import InputError, runs

COLUMNS = {"task_column": "site", "target_column": "y"}


def readings(sites, rows, seed):
    """Each site has its own slope, so a reading far from zero is far harder to predict."""
    random = np.random.RandomState(seed)
    x = random.uniform(-1, 1, (sites, rows)) ** 5
    y = x * random.normal(size=(sites, 1)) + 0.02 * random.normal(size=x.shape)
    names = np.repeat([f"{seed}.{site}" for site in range(sites)], rows)
    return pd.DataFrame({"site": names, "x": 10 * x.ravel(), "y": 50 + 10 * y.ravel()})


def test_intervals_follow_the_spread_keep_their_coverage_and_are_saved(tmp_path):
    readings(400, 12, 0).to_csv(tmp_path / "sites.csv", index=False)
    settings = {"method": "pacoh", "steps": 200, "head_lr": 0.1, "mean_width": 0, "shots": 3}
    result = runs.run(out=tmp_path / "run", data=tmp_path / "sites.csv", **COLUMNS, **settings)
    assert result["mse"]["mean"] < 0.6 * 100 / 11  # Ignoring the slope would err by 100/11.
    assert 0.85 < result["forecast"]["sets"]["coverage"] < 0.99

    support = pd.DataFrame({"x": [0.0, 0.01, -0.02], "y": [50.1, 49.9, 50.0]})
    model = runs.adapt(tmp_path / "run", support=support, forecast=True)
    inputs = [[0.0], [10.0]]
    intervals = model.predict_intervals(inputs, coverage=0.9)
    near, far = np.diff(intervals)[:, 0]
    assert near < 2 < 15 < far
    np.testing.assert_allclose(intervals.mean(1), np.ravel(model.predict(inputs).values), 1e-5)
    model.save(tmp_path / "model")
    loaded = runs.Classifier.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_intervals(inputs, coverage=0.9), intervals)


def test_it_refuses_classes():
    with pytest.raises(InputError, match="pacoh does regression"):
        runs.resolve(method="pacoh")
