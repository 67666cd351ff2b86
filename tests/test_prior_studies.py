"""The two studies of LML's prior, each at a tiny scale."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments import lemma_1, paper_prior
from metalearn.runs import run
from tests.helpers import TINY_RUN, write_images, write_vectors


def test_the_networks_constants_are_upper_bounds_that_equal_units_reach():
    layer = {"kernel": np.full((1, 128), 2.0), "bias": np.zeros(128)}
    params = {"hidden": {"Dense_0": layer}, "output": np.tile([3.0, 4.0], (129, 1))}
    points, step = np.linspace(-1, 1, 101, retstep=True)
    values = np.asarray(jax.jit(lemma_1.network_values)(params, points[:, None]))
    slope, curvature = (np.linalg.norm(np.diff(values, n, axis=0), axis=1).max() for n in (1, 2))
    measured = {"lipschitz": slope / step, "smoothness": curvature / step**2 / 2}
    assert lemma_1.constants_of(params) == pytest.approx(measured, rel=0.01)


def test_the_best_predictor_is_where_equation_11_is_flat():
    random = np.random.RandomState(0)
    codes, heads = random.normal(size=(4, 3, 5)), random.normal(size=(4, 3, 2))
    slope = jax.grad(lambda v: jnp.square(heads - codes @ v).sum() + 7 * jnp.square(v).sum())
    best = paper_prior.best_predictor(codes, heads, 7)
    np.testing.assert_allclose(jax.jit(slope)(best), 0, atol=1e-4)


@pytest.mark.slow
def test_the_study_of_lemma_1(tmp_path):
    settings = TINY_RUN | {"trunk": "none", "pretrain_epochs": 0}
    run(out=tmp_path / "lml", data=write_vectors(tmp_path / "vectors.npz"), **settings)
    (row,) = lemma_1.main(tmp_path / "lml", (4,), (3e-3,), steps=50, out=tmp_path)["rows"]
    assert 0 < row["distance"] < row["bound"]
    assert row["closest"] < 1


@pytest.mark.slow
def test_the_study_of_the_papers_prior(tmp_path, monkeypatch):
    data = write_images(tmp_path / "stripes.npz", count=40, side=32)
    run(out=tmp_path / "lml", data=data, **TINY_RUN)
    tiny = {name: value for name, value in TINY_RUN.items() if "pretrain" not in name}
    tiny |= {"autoencoder_epochs": 1, "autoencoder_batch": 16, "anchor_batch": 64}
    monkeypatch.setattr(paper_prior, "SHORTENED", paper_prior.SHORTENED | tiny)
    monkeypatch.setattr(paper_prior, "PRETRAINING", {"pretrain_epochs": 1, "pretrain_batch": 32})
    found = paper_prior.main(tmp_path / "lml", tmp_path, tmp_path)
    for posteriors in ("adapted", "frozen"):
        paper, ours, none = found[posteriors]["solved"]["trunk"].values()
        assert paper["relative_length"] < ours["relative_length"] < none["relative_length"] <= 1
    errors = found["reconstruction"]
    assert errors["principal_components"] < errors["mean_image"]
