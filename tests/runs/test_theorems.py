"""The paper's theorem at the end of runs of every kind."""

import jax.numpy as jnp
import optax
import pytest

import metalearn
from metalearn import runs
from metalearn.learners import PriorPredictor
from tests.helpers import write_images, write_sites

pytestmark = pytest.mark.slow


def own_learner(factory, **options):
    return factory(None, optax.adam(0.1), num_tasks=4, **options)


ONE_NUMBER = PriorPredictor(lambda *_: jnp.zeros(()), lambda x, _, shape: x * jnp.ones(shape))


@pytest.mark.parametrize(
    ("change", "theorem"),
    [
        ({"adapt_trunk": True, "devices": 2}, 2),
        ({"embedding": "autoencoder", "autoencoder_epochs": 0, "autoencoder_batch": 8}, 2),
        ({"method": own_learner(metalearn.ml_a)}, 1),
        ({"method": own_learner(metalearn.lml, prior_predictor=ONE_NUMBER)}, None),
    ],
    ids=["adapted", "auto-encoder", "own", "other prior"],
)
def test_runs_on_images(settings, tmp_path, change, theorem):
    data = write_images(tmp_path / "stripes.npz", side=32)
    result = runs.run(out=tmp_path / "run", **settings | change | {"theorems": True, "data": data})
    assert result.get("theorems", {}).get("theorem") == theorem
    assert ("no_theorems" in result) == (theorem is None)


def test_runs_on_natural_tasks(tmp_path):
    data = write_sites(tmp_path / "sites.csv")
    settings = {"data": data, "task_column": "site", "shots": 6, "steps": 20, "certify": False}
    settings["theorems"] = True
    classes = {"label_column": "kind", "ignore_columns": "price", "anchors": 3}
    found = runs.run(out=tmp_path / "a", **settings, **classes)["theorems"]
    assert found["repaired"]["total"] > 1 > found["zero_one_error"]
    numbers = {"method": "ml-a", "target_column": "price", "ignore_columns": "kind"}
    assert "0 to 1" in runs.run(out=tmp_path / "b", **settings, **numbers)["no_theorems"]
