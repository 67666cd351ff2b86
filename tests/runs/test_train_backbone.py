"""`--train-backbone`, on tiny checkpoints."""

import json
import shutil

import chex
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from metalearn import InputError, runs
from metalearn.backbones import load_backbone
from metalearn.data import TaskSource, class_pool, load_dataset
from metalearn.runs.folder import RunFolder
from metalearn.runs.forecast import Pools
from metalearn.runs.plan import tasks_key
from metalearn.tasks import named_leaves
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import FILLERS, TOPICS, write_text_checkpoint
from tests.helpers import resolve, stripes, write_folders, write_images

QUICK = {"train_backbone": True, "ways": 2, "shots": 2, "queries": 5, "test_tasks": 20}
QUICK |= {"steps": 3, "adapt_steps": 5, "trunk_lr": 3e-3, "certify": False}
SPLIT = {"train": FILLERS[:8], "val": FILLERS[8:10], "test": FILLERS[10:]}


def texts(words, seed=0):
    """Each class is a faint word among loud ones that tell nothing, until training mutes those."""
    random, labels = np.random.RandomState(seed), np.repeat(words, 20)
    rows = [
        random.permutation([x, x, *random.choice(TOPICS, random.randint(4, 8))]) for x in labels
    ]
    return pd.DataFrame({"text": map(" ".join, rows), "label": labels}).drop_duplicates()


@pytest.fixture(scope="module")
def on_texts(tmp_path_factory):
    root = tmp_path_factory.mktemp("texts")
    texts(FILLERS).to_csv(root / "old.csv", index=False)
    (root / "split.json").write_text(json.dumps(SPLIT))
    trunk = f"hf:{write_text_checkpoint(root / 'model')}"
    return QUICK | {"data": root / "old.csv", "split": root / "split.json", "trunk": trunk}


@pytest.fixture(scope="module")
def on_images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    trunk = f"hf:{write_checkpoint(root / 'model', 'vit')}"
    data = write_images(root / "stripes.npz", count=30)
    return QUICK | {"data": data, "trunk": trunk, "method": "proto", "backbone_blocks": 1}


@pytest.fixture(scope="module")
def trained(on_texts, tmp_path_factory):
    """A random network stays on a plateau for its first 250 steps or so."""
    settings = on_texts | {"steps": 600, "validate_every": 300, "certify": True}
    runs.run(out=(folder := tmp_path_factory.mktemp("run")), validation_tasks=10, **settings)
    return folder


def params(folder):
    return named_leaves(runs.load(folder).backbone.variables["params"])


@pytest.mark.slow
def test_lml_learns_features_for_unseen_classes_and_certifies_on_them(trained, on_texts):
    run, new = runs.load(trained), texts(SPLIT["test"], seed=1)

    def nearest_mean_accuracy(backbone):
        features, is_first = backbone.embed(list(new.text)), (new.label == new.label[0]).values
        gaps = [
            np.linalg.norm(features - features[x].mean(0), axis=1) for x in (is_first, ~is_first)
        ]
        return np.mean((gaps[0] < gaps[1]) == is_first)

    frozen = nearest_mean_accuracy(load_backbone(on_texts["trunk"]))
    assert nearest_mean_accuracy(run.backbone) > frozen + 0.1
    assert run.config.train_ways == 8
    assert run.result["validation"]["steps"] == [300, 600]
    assert {"holdout_certificate", "certificate", "forecast"} <= run.result.keys()
    assert set(Pools.load(RunFolder(trained)).parts) == {1, 2}
    task = run.tasks().task(0)
    logits = run.learner.predict(
        run.learner.adapt(run.adaptation_key(0), run.state, task.support), task.query.inputs
    )
    expected = run.result["accuracy"]["per_task"][0]
    assert np.mean(logits.argmax(1) == task.query.targets) == pytest.approx(expected)


@pytest.mark.slow
def test_a_classifier_keeps_the_trained_backbone_and_knows_what_it_has_seen(trained, tmp_path):
    new = texts(SPLIT["test"], seed=1)
    made = runs.adapt(trained, support=new, out=tmp_path / "c")
    assert made.error_bound < 0.5
    opened = runs.Classifier.load(tmp_path / "c")
    found, expected = (each.predict(list(new.text)).probabilities for each in (opened, made))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    features = opened._record.encoder.pretrained.embed(["help"])
    np.testing.assert_allclose(features, runs.load(trained).backbone.embed(["help"]), atol=1e-5)
    by_names = runs.adapt(trained, classes=SPLIT["test"])._record.encoder.pretrained
    np.testing.assert_allclose(by_names.embed(["help"]), features, atol=1e-5)

    old = texts(FILLERS)
    for part in ("train", "val"):
        seen = old[old.label.isin(SPLIT[part][:2])]
        assert runs.adapt(trained, support=seen).error_bound is None
        with pytest.raises(InputError, match="new, independent examples"):
            runs.adapt(trained, support=seen.groupby("label").head(3), forecast=True)
    old["text"] = old.text.str.title().str.replace(" ", "  ")
    retyped = runs.adapt(trained, support=old[old.label.isin(SPLIT["train"][:2])])
    assert "were in the run's training data" in retyped.guarantee()
    scored = runs.score(trained, data=load_dataset(old), out=tmp_path / "s", test_tasks=2)
    assert "no_holdout_certificate" in scored


@pytest.mark.slow
def test_a_step_on_the_last_block_has_the_whole_backbones_loss(on_images, tmp_path):
    result = runs.run(out=tmp_path, **on_images | {"steps": 10, "trunk_lr": 0})
    run, examples = runs.load(tmp_path), load_dataset(on_images["data"])
    examples = examples.select(result["data"]["classes"]["train"])
    features = load_backbone(on_images["trunk"]).embed(examples.inputs)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    key, pool = tasks_key(run.config, "train"), class_pool(examples)
    task = TaskSource(key, pool, features, ways=8, shots=1, queries=2).task(9)
    logits = 20 * task.query.inputs @ task.support.inputs[np.argsort(task.support.targets)].T
    expected = -log_softmax(logits, axis=1)[np.arange(16), task.query.targets].mean()
    assert RunFolder(tmp_path).metrics()[0]["objective"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_it_resumes_exactly_and_is_the_same_on_two_devices(on_images, tmp_path):
    shared = on_images | {"steps": 4, "schedule_steps": 4, "task_batch": 2, "optimizer": "sgd"}
    whole = runs.run(out=tmp_path / "whole", **shared)
    runs.run(out=tmp_path / "resumed", **shared | {"steps": 2})
    shutil.copytree(tmp_path / "resumed", tmp_path / "two")
    assert runs.run(out=tmp_path / "resumed", **shared)["accuracy"] == whole["accuracy"]
    chex.assert_trees_all_equal(params(tmp_path / "resumed"), params(tmp_path / "whole"))
    runs.run(out=tmp_path / "two", devices=2, **shared)
    chex.assert_trees_all_close(params(tmp_path / "two"), params(tmp_path / "whole"), atol=1e-6)
    before = named_leaves(load_backbone(shared["trunk"]).variables["params"])
    after = params(tmp_path / "whole")
    moved = {path.partition("_")[0] for path in before if (before[path] != after[path]).any()}
    assert "1" in moved
    assert "0" not in moved
    with pytest.raises(InputError, match="--backbone-blocks was 1 and is now 2"):
        runs.run(out=tmp_path / "whole", **shared | {"backbone_blocks": 2})


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"method": "anil"}, {"method": "r2d2", "train_ways": "2-4"}, {"method": "matching"}],
    ids=lambda change: change["method"],
)
def test_each_other_method_moves_the_backbone(on_texts, tmp_path, change):
    runs.run(out=tmp_path, backbone_blocks=1, **on_texts | change)
    before = named_leaves(load_backbone(on_texts["trunk"]).variables["params"])
    assert any((before[path] != after).any() for path, after in params(tmp_path).items())


@pytest.mark.slow
def test_a_resnet_on_photos_is_trained_and_can_then_be_fine_tuned(tmp_path):
    images = stripes(12, 8, side=40)
    photos = write_folders(tmp_path / "old", {f"c{n}": x for n, x in enumerate(images[:10])})
    trunk = f"hf:{write_checkpoint(tmp_path / 'model', 'basic')}"
    settings = QUICK | {"data": photos, "trunk": trunk, "method": "proto", "backbone_blocks": 1}
    runs.run(out=tmp_path / "run", **settings)
    new = write_folders(tmp_path / "new", {"a": images[10], "b": images[11]})
    plain, tuned = (
        runs.adapt(tmp_path / "run", support=new, fine_tune=x)._record.encoder.arrays
        for x in (False, True)
    )
    assert plain.keys() < tuned.keys()
    with pytest.raises(InputError, match="--method was proto"):
        runs.run(out=tmp_path / "other", reuse=tmp_path / "run", **settings | {"method": "r2d2"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "maml"}, "one of these as --method"),
        ({"objective": "queries"}, "its default --objective"),
        ({"trunk": "conv4"}, "needs a backbone"),
        ({"train_tasks": 10}, "fresh episodes"),
        ({"metric": True}, "can't go with --metric"),
        ({"train_backbone": False, "backbone_blocks": 2}, "needs --train-backbone"),
    ],
)
def test_what_cannot_train_a_backbone_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        resolve({"train_backbone": True, "trunk": "hf:never-loaded"} | change)
