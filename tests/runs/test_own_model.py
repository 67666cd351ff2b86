"""A researcher's own trunk, in whole runs."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metalearn import InputError, runs
from metalearn.data import dataset_from_arrays
from metalearn.models.network import pretraining_features
from tests.helpers import stripes
from tests.models.own_trunks import Stateful, Stock

TRUNKS = {"linen": Stock, "nnx": lambda rate=0.5: Stateful(rate, width=256)}
IMAGES = stripes(2, 4).reshape(8, 16, 16, 1)
QUICK = {("nnx", "maml", True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case, id="-".join(map(str, case)), marks=() if case in QUICK else pytest.mark.slow
        )
        for kind in TRUNKS
        for method in ("lml", "maml")
        for case in ((kind, method, False), (kind, method, True))
    ],
)
def test_a_trunk_runs_alike_on_one_and_four_devices(settings, tmp_path, case):
    kind, method, is_adapted = case
    trunk = TRUNKS[kind]()
    shared = settings | {"method": method, "trunk": trunk, "adapt_trunk": is_adapted}
    shared |= {"optimizer": "sgd", "pretrain_lr": 1e-3, "inner_steps": 1, "task_batch": 4}
    runs.run(out=tmp_path / "1", **shared)
    runs.run(out=tmp_path / "4", reuse=tmp_path / "1", devices=4, **shared)
    one, four = (runs.load(tmp_path / name, trunk=TRUNKS[kind]()) for name in "14")
    chex.assert_trees_all_close(one.state, four.state, atol=1e-4)
    assert one.result["accuracy"]["mean"] > 0.6

    support = dataset_from_arrays(IMAGES, [*"aaaabbbb"])
    runs.adapt(tmp_path / "1", trunk=trunk, support=support, certify=False, out=tmp_path / "c")
    predict = runs.Classifier.load(tmp_path / "c", trunk=trunk).predict
    np.testing.assert_allclose(
        predict(IMAGES[5:6]).probabilities, predict(IMAGES).probabilities[5:6], atol=1e-6
    )
    with pytest.raises(InputError, match=r"rate` was 0.5 and is now 0.1"):
        runs.run(out=tmp_path / "1", **shared | {"trunk": TRUNKS[kind](0.1)})


@pytest.mark.slow
def test_pretrained_variables_are_kept_and_others_are_noticed(settings, tmp_path):
    variables = jax.tree.map(lambda x: x + 0.1, Stock().init(jax.random.key(0), IMAGES, False))
    shared = settings | {"method": "scratch", "pretrain_epochs": None, "unit_length": False}
    runs.run(out=tmp_path, **shared | {"trunk": Stock().bind(variables)})
    features, _ = runs.load(tmp_path, trunk=Stock()).encoder(IMAGES)
    np.testing.assert_allclose(features, Stock().apply(variables, IMAGES / 255, False), atol=1e-5)
    other = Stock().bind(jax.tree.map(lambda x: 2 * x, variables))
    with pytest.raises(InputError, match="starting weights"):
        runs.run(out=tmp_path, **shared | {"trunk": other})


@pytest.mark.slow
@pytest.mark.parametrize("trunk", [Stock(), pytest.param("resnet12", marks=pytest.mark.slow)])
def test_stored_statistics_are_those_of_the_training_images(settings, tmp_path, trunk):
    runs.run(out=tmp_path, **settings | {"method": "scratch", "trunk": trunk, "filters": 1})
    run = runs.load(tmp_path, trunk=trunk)
    frozen, data = run.encoder.trunk, np.load(settings["data"])
    images = data["x"][
        np.isin(data["class_names"][data["y"]], run.result["data"]["classes"]["train"])
    ]
    by_batch, _ = pretraining_features(
        frozen.module, frozen.params, frozen.statistics, images[..., None]
    )
    np.testing.assert_allclose(frozen(images[..., None]), by_batch, atol=1e-3)


class Pair(nn.Module):
    def __call__(self, inputs):
        return inputs, jnp.zeros(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trunk": Stateful(width=5)}, r"shape \(16, 16, 1\).*own_trunks.py"),
        ({"trunk": Pair()}, "one array of features"),
        ({"trunk": {"params": {}}}, "Linen or NNX module"),
        ({"trunk": "resnet"}, "one of conv4, resnet12"),
        ({"trunk": Stock(), "bfloat16": True}, "your module's own dtype"),
    ],
)
def test_a_trunk_that_cannot_work_is_refused(settings, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        runs.run(out=tmp_path / "run", **settings | change)
    assert not (tmp_path / "run").exists()
