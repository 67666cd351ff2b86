"""A table's encoder: its scale, its categories and its gaps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from metalearn import FewShotClassifier, InputError, data, runs
from metalearn.classifiers import Classifier, network
from metalearn.learners import logistic
from metalearn.tasks import Examples


def trees(seed, count=90):
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    columns = {
        "size": (labels == 0) + 0.1 * random.normal(size=count),
        "weight": np.where(random.random(count) < 0.1, np.nan, random.normal(900, 200, count)),
        "bark": np.where(labels == 1, "white", "grey"),
    }
    return pd.DataFrame(columns), labels


def test_units_categories_and_gaps_need_no_preparing(tmp_path, caplog):
    (frame, labels), (new, truth) = trees(0), trees(1)
    runs.adapt(support=frame.assign(label=labels), out=tmp_path / "c")
    assert "gaps, under 'weight'" in caplog.text
    found = Classifier.load(tmp_path / "c")
    assert np.array(found.predict(new).labels, int).tolist() == truth.tolist()
    other = runs.adapt(support=(frame.assign(weight=frame.weight / 1000 + 5), labels))
    changed = new.assign(weight=new.weight / 1000 + 5, bark=new.bark.str.upper()).iloc[:, ::-1]
    np.testing.assert_allclose(other.predict(changed)[2], found.predict(new)[2], atol=2e-3)
    assert found.predict(new.assign(bark="blue")).labels[0] == "0"
    assert "categories that the other examples lack: 'blue'" in caplog.text
    with pytest.raises(InputError, match="lacks the columns 'bark'"):
        found.predict(new.drop(columns="bark"))
    assert FewShotClassifier().fit(frame, labels).score(new.iloc[:, ::-1], truth) == 1


def test_the_held_out_rows_change_nothing_in_the_encoder():
    frame, labels = trees(0)
    found = runs.adapt(support=(frame, labels))
    outputs = np.concatenate([x.outputs for x in found._outputs(frame)])
    distances = np.abs(outputs[:, None] - found._evidence.held_out.outputs).max(-1)
    is_held_out = distances.min(1) < 1e-9
    assert is_held_out.sum() == 54
    encoder, fitted = found._record.encoder, frame[~is_held_out]
    np.testing.assert_allclose(encoder.centre[:2], fitted[["size", "weight"]].mean(), rtol=1e-5)
    frame.loc[is_held_out, ["size", "weight", "bark"]] = [9.5, np.nan, "blue"]
    frame.loc[is_held_out, "size"] += np.arange(54)
    new = trees(1)[0].assign(bark=["blue", "white"] * 45)
    other = runs.adapt(support=(frame, labels))
    np.testing.assert_allclose(other.predict(new)[2], found.predict(new)[2], atol=1e-3)


@pytest.mark.parametrize("as_frame", [True, False])
def test_raw_wine_is_standardised(as_frame):
    inputs, labels = load_wine(return_X_y=True, as_frame=as_frame)
    model = FewShotClassifier(certify=False).fit(inputs[::5], labels[::5])
    assert model.score(inputs, labels) > 0.93


@pytest.mark.parametrize("width", [8, 64])
def test_an_embedding_is_left_as_it_is(width):
    random, labels = np.random.default_rng(0), np.arange(60) % 3
    inputs = 9 * np.eye(width)[labels] + random.normal(size=(60, width)) * np.linspace(1, 2, width)
    inputs[:, -1] *= 1e-9 if width == 64 else 1
    for support in (inputs, pd.DataFrame(inputs).add_prefix("e")):
        assert not runs.adapt(support=(support, labels))._record.encoder.centre


def test_rows_of_categories_alone_may_repeat():
    frame, labels = trees(0)
    assert runs.adapt(support=frame[["bark"]].assign(label=labels == 1)).error_bound < 0.1


@pytest.mark.parametrize("tasks", [True, False])
def test_a_run_fills_gaps_and_codes_categories_too(tasks, tmp_path):
    frame, labels = trees(0, 600)
    frame = frame.assign(label=labels if tasks else np.arange(600) % 30)
    frame.assign(site=np.arange(600) // 20).to_csv(tmp_path / "t.csv", index=False)
    settings = {"task_column": "site"} if tasks else {"ignore_columns": "site", "ways": 2}
    settings |= {"method": "logistic", "shots": 9, "queries": 5, "test_tasks": 3, "certify": False}
    runs.run(out=tmp_path / "r", data=tmp_path / "t.csv", **settings)
    (support, labels), (new, truth) = trees(1), trees(2)
    found = runs.adapt(tmp_path / "r", support=support.assign(label=labels), certify=False)
    assert np.isfinite(found.predict(new).probabilities).all()
    assert not tasks or np.mean(np.array(found.predict(new).labels, int) == truth) > 0.9


def test_categories_that_could_be_read_but_not_fitted_are_refused(monkeypatch):
    frame = pd.DataFrame({"town": pd.Categorical(np.arange(1000) % 500), "label": [0, 1] * 500})
    monkeypatch.setattr("metalearn.data.memory.machine_memory", lambda: 10**7)
    assert data.load_dataset(frame).inputs.nbytes == 2 * 10**6
    with pytest.raises(InputError, match="Fitting the 500 features"):
        runs.adapt(support=frame)


def test_prices_as_labels_are_refused():
    prices = data.dataset_from_arrays(np.ones((6000, 1)), [f"{x / 100}" for x in range(6000)])
    with pytest.raises(InputError, match=r"limit is 5,000\. Its label looks like a number"):
        runs.adapt(support=prices)


def test_blocks_of_logits_change_no_result(monkeypatch):
    inputs, labels = np.random.default_rng(0).normal(size=(50, 4)).astype("f4"), np.arange(50) % 4
    examples = Examples(inputs, labels, np.arange(50) != 7, num_classes=4, balanced=True)
    found = runs.adapt(support=(inputs, labels))
    whole = logistic.fit_logistic(examples, 1.0).head, found.predict(inputs), found.familiar(inputs)
    monkeypatch.setattr(logistic, "_LOGITS_AT_A_TIME", 60)
    monkeypatch.setattr(network, "_OUTPUTS_AT_A_TIME", 60)
    np.testing.assert_allclose(logistic.fit_logistic(examples, 1.0).head, whole[0], atol=2e-3)
    assert found.predict(inputs)[:2] == whole[1][:2]
    assert found.familiar(inputs).tolist() == whole[2].tolist()
