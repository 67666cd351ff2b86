"""From texts to a classifier: reading them, the classes' names, fine-tuning, and runs."""

import csv
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from metalearn import InputError, data, runs
from metalearn.backbones import Backbone, load_backbone
from metalearn.classifiers import fine_tuning
from metalearn.cli import main
from metalearn.training import Checkpoints
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import TOPICS, tickets, write_text_checkpoint
from tests.helpers import compiled_programs, flags, refusal, stripes

NEW, TRUTH = tickets(30, seed=9)


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return f"hf:{write_text_checkpoint(tmp_path_factory.mktemp('model'))}"


def accuracy(classifier, truth=TRUTH):
    return np.mean(np.array(classifier.predict(NEW).labels) == truth)


def write(path, columns):
    frame = pd.DataFrame(columns)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")
    return path


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "others",
    [{}, {"idx": range(30)}, {"id": [f"t{x}" for x in range(30)]}, {"team": ["a", "b"] * 15}],
    ids=str,
)
@pytest.mark.parametrize("header", ["text", "What they wrote"])
def test_a_column_of_texts_is_found(ending, others, header, tmp_path):
    texts, labels = tickets(10)
    texts[0] = 'a "card", please\nnow; 猫'
    path = write(tmp_path / f"t{ending}", {**others, header: texts, "label": labels})
    assert data.load_dataset(path).inputs.tolist() == texts


def test_texts_beside_numbers_or_other_texts(tmp_path, caplog):
    (texts, labels), numbers = tickets(10), np.random.default_rng(0).normal(size=(3, 30))
    measured = dict(zip("abc", numbers, strict=True))
    path = write(tmp_path / "t.csv", {**measured, "text": texts, "label": labels})
    assert data.load_dataset(path).inputs.shape == (30, 3)
    assert "--text-column text" in caplog.text
    assert data.load_dataset(path, text_column="text").inputs.tolist() == texts
    assert data.load_dataset(path, ignore_columns="a,b").inputs.tolist() == texts
    path = write(tmp_path / "t.csv", {"asked": texts, "reply": texts, "label": labels})
    with pytest.raises(InputError, match="several columns of texts"):
        data.load_dataset(path)
    with pytest.raises(InputError, match="can't be both"):
        data.load_dataset(path, text_column="label", label_column="label")


def test_tickets_are_routed_and_stay_text(trunk, tmp_path, capsys):
    texts, labels = tickets(10)
    support, out = write(tmp_path / "t.csv", {"text": texts, "label": labels}), tmp_path / "c"
    assert main(flags("adapt", support=support, out=out, trunk=trunk)) == 0
    assert "names too" in capsys.readouterr().out
    odd = ["=loan(A1), now", "\x1b[31m rain", "", "card " * 100_000, "雨 rain où"]
    inputs = write(tmp_path / "n.csv", {"team": "x", "text": odd})
    assert main(flags("predict", out, inputs=inputs)) == 0
    printed = capsys.readouterr()
    csv.field_size_limit(10**6)
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [rows[x]["label"] for x in (0, 1, 3, 4)] == ["loan", "rain", "card", "rain"]
    assert [row["input"] for row in rows[:2]] == ["'=loan(A1), now", "\\x1b[31m rain"]
    assert "(1 empty)" in printed.err
    assert "Cut 1 of 5 texts short" in printed.err
    np.savez(vectors := tmp_path / "v.npz", x=np.eye(32))
    assert "reads texts" in refusal(capsys, "predict", out, inputs=vectors)

    saved = runs.Classifier.load(out)
    for given in ((texts, labels), pd.DataFrame({"text": texts, "label": labels})):
        found = runs.adapt(support=given, trunk=trunk).predict(pd.DataFrame({"text": NEW}))
        np.testing.assert_array_equal(found.probabilities, saved.predict(NEW).probabilities)
    assert saved.predict(["rain \ud83d"]).labels == ["rain"]


def test_names_alone_classify_and_are_certified_at_one_shot(trunk, tmp_path):
    (tmp_path / "names.txt").write_text("\ufeffcard\r\n\r\n loan\nrain\n")
    runs.adapt(classes=tmp_path / "names.txt", trunk=trunk, out=tmp_path / "c")
    alone = runs.Classifier.load(tmp_path / "c")
    assert (accuracy(alone), alone.error_bound, alone.class_names) == (1, None, TOPICS[:3])
    one_shot = runs.adapt(support=tickets(1), trunk=trunk)
    assert one_shot.error_bound == pytest.approx(1 - 0.05 ** (1 / 3))
    assert one_shot.predict(NEW).labels == alone.predict(NEW).labels
    assert runs.adapt(support=tickets(1), trunk=trunk, class_names=False).error_bound is None


@pytest.mark.parametrize("shots", [1, 4])
def test_names_that_mislead_are_ignored(shots, trunk):
    texts, labels = tickets(shots)
    options = {"support": (texts, np.roll(labels, shots)), "trunk": trunk, "certify": False}
    named, plain = runs.adapt(**options), runs.adapt(**options, class_names=False)
    assert "ignores them" in str(named)
    np.testing.assert_array_equal(
        named.predict(NEW).probabilities, plain.predict(NEW).probabilities
    )


def test_photos_keep_good_names_alone_and_pay_for_the_choice(tmp_path, monkeypatch):
    siglip, images = f"hf:{write_text_checkpoint(tmp_path / 'm', 'siglip')}", stripes(3, 9)
    perfect = runs.embed(data.dataset_from_arrays(images[:, 8], list("abc")), trunk=siglip)["x"]
    support = images[:, :5].reshape(15, 16, 16), np.repeat(list("abc"), 5)
    monkeypatch.setattr(Backbone, "embed_names", lambda self, names: perfect)
    found = runs.adapt(support=support, trunk=siglip)
    assert "names alone" in str(found)
    assert found.error_bound == pytest.approx(stats.beta.ppf(1 - 0.025, 1, 15))
    assert "95% confidence" in found.guarantee()
    assert len(found._evidence.held_out.targets) == 9  # The others chose the names.
    monkeypatch.setattr(Backbone, "embed_names", lambda self, names: perfect[[1, 2, 0]])
    found = runs.adapt(support=support, trunk=siglip)
    assert "ignores them" in str(found)
    assert found.error_bound == pytest.approx(stats.beta.ppf(1 - 0.025, 1, 9))


def test_other_texts_compile_nothing(trunk):
    runs.adapt(support=tickets(10), trunk=trunk).predict(["my card"])
    with compiled_programs() as names:
        runs.adapt(support=tickets(10, seed=5), trunk=trunk, seed=1).predict(["the old loan"])
    assert not names


def test_fine_tuning_never_sees_the_held_out_texts_and_is_saved(trunk, tmp_path, monkeypatch):
    seen, original = [], fine_tuning.fine_tuned
    monkeypatch.setattr(fine_tuning, "_RATE_FOR_TEXTS", 3e-3)
    monkeypatch.setattr(
        fine_tuning, "fine_tuned", lambda *given: seen.extend(given[2]) or original(*given)
    )
    texts, labels = tickets(10)
    tuned = runs.adapt(support=(texts, labels), trunk=trunk, fine_tune=True, out=tmp_path / "c")
    held_out = tuned._evidence.held_out.outputs
    outputs = next(tuned._outputs(texts)).outputs
    is_held_out = np.isclose(outputs[:, None], held_out, atol=1e-9, rtol=0).all(2).any(1)
    assert is_held_out.sum() == 18
    assert len({*seen} & {*np.array(texts)[~is_held_out]}) == 9  # Three more calibrate.
    assert not {*seen} & {*np.array(texts)[is_held_out]}

    def spread(features):
        return features.reshape(3, 30, -1).var(1).mean(0).sum() / features.var(0).sum()

    before = runs.embed(NEW, trunk=trunk)["x"]
    assert spread(tuned._record.encoder.pretrained.embed(NEW)) < spread(before) / 2
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    for copy in (runs.Classifier.load(tmp_path / "c"), pickle.loads(pickle.dumps(tuned))):
        np.testing.assert_allclose(next(copy._outputs(texts)).outputs, outputs, atol=1e-3)


def test_fine_tuning_on_images_resumes_to_the_same_bits(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fine_tuning, "_STEPS_BETWEEN_SAVES", 2)
    support = stripes(2, 6).reshape(12, 16, 16), np.arange(12) // 6
    options = {"trunk": f"hf:{write_checkpoint(tmp_path / 'm', 'basic')}", "fine_tune": True}
    whole, save = runs.adapt(support=support, **options), Checkpoints.save

    def stopping(self, step, state, **more):
        save(self, step, state, **more)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", stopping)
        with pytest.raises(KeyboardInterrupt):
            runs.adapt(support=support, **options)
    resumed = runs.adapt(support=support, **options)
    assert "fine-tune: at 2 of" in capsys.readouterr().err
    np.testing.assert_equal(resumed._record.encoder.arrays, whole._record.encoder.arrays)
    assert not any((tmp_path / "cache" / "fine-tuning").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give labelled examples"),
        ({"classes": ["card"]}, "two names or more"),
        ({"classes": ["card", " card"]}, "Two classes"),
        ({"classes": TOPICS, "fine_tune": True}, "need --support"),
        ({"support": (np.eye(2), [0, 1]), "fine_tune": True}, "no backbone to adapt"),
        ({"support": (np.eye(2), [0, 1]), "penalty": 0}, "above 0"),
        ({"support": np.eye(3)}, "a pair"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        runs.adapt(**options)


def test_a_run_on_texts_adds_their_names_to_its_prior(trunk, tmp_path):
    texts, labels = tickets(12, topics=TOPICS)
    table = write(tmp_path / "t.jsonl", {"text": texts, "label": labels})
    (tmp_path / "split.json").write_text(json.dumps({"train": TOPICS[3:], "test": TOPICS[:3]}))
    settings = {"data": table, "trunk": trunk, "split": tmp_path / "split.json", "ways": 3}
    settings |= {"shots": 2, "queries": 5, "test_tasks": 4, "anchors": 4, "adapt_steps": 5}
    settings |= {"steps": 0, "train_tasks": 4, "certify": False, "forecast": True}
    result = runs.run(out=tmp_path / "r", class_names=True, forecast_tasks=0, **settings)
    assert result["prior_accuracy"]["mean"] == 1  # With no steps, G·V is zero.
    assert result["forecast"]["calibration_error"] == 0
    assert accuracy(runs.adapt(tmp_path / "r", support=tickets(2, seed=4), forecast=True)) == 1
    with pytest.raises(InputError, match="holds texts"):
        runs.run(out=tmp_path / "x", **settings | {"trunk": "mlp"})
    with pytest.raises(InputError, match="backbone that reads text"):
        runs.run(out=tmp_path / "x", class_names=True)


def test_bfloat16_is_saved_and_shares_no_cached_feature(trunk, tmp_path):
    texts = tickets(10)[0]
    exact, rounded = (load_backbone(trunk, bfloat16=x).embed(texts) for x in (False, True))
    assert 1e-5 < np.abs(rounded - exact).max() / np.abs(exact).max() < 0.03
    made = runs.adapt(support=tickets(10), trunk=trunk, bfloat16=True, out=tmp_path / "c")
    opened = runs.Classifier.load(tmp_path / "c")
    np.testing.assert_array_equal(opened._record.encoder.pretrained.embed(texts), rounded)
    np.testing.assert_array_equal(
        opened.predict(texts).probabilities, made.predict(texts).probabilities
    )


def test_a_text_gets_the_same_answer_alone_and_among_many(trunk):
    texts, found = tickets(10, seed=5)[0], runs.adapt(support=tickets(10), trunk=trunk)
    alone = [found.predict([text]).probabilities[0] for text in texts]
    np.testing.assert_allclose(alone, found.predict(texts).probabilities, atol=1e-5)
