"""New inputs are read as the examples were, each gets one answer, and none is left on disk."""

import csv
import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import get_tags

from metalearn import FewShotClassifier, InputError, data, runs
from metalearn.backbones import load_backbone
from metalearn.cli import main
from metalearn.data.dataset import as_texts, fingerprints, were_seen
from metalearn.data.readers.loading import list_inputs
from metalearn.data.readers.options import Reading
from metalearn.encoders.backbone import embedded
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import tickets, write_text_checkpoint
from tests.helpers import flags, stripes

NEW, TRUTH = tickets(1, seed=9)


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return f"hf:{write_text_checkpoint(tmp_path_factory.mktemp('model'))}"


@pytest.fixture(scope="module")
def router(trunk, tmp_path_factory):
    texts, labels = tickets(10)
    support = pd.DataFrame({"description": texts, "label": labels})
    runs.adapt(support=support, trunk=trunk, out=(out := tmp_path_factory.mktemp("router")))
    return out


def sizes(count=200):
    y = np.arange(count) % 2
    x = np.random.default_rng(0).normal([10, 0, 0], size=(count, 3)) + np.outer(y, [6, 4, 0])
    return pd.DataFrame(x, columns=["length", "width", "depth"]), np.array(["a", "b"])[y]


def answers(capsys, classifier, inputs, **options):
    capsys.readouterr()
    assert main(flags("predict", classifier, inputs=inputs, **options)) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_the_fitted_column_is_read_and_another_only_if_there_is_just_one(router):
    found, codes = runs.Classifier.load(router), ["T-900", "T-901", "T-902"]
    for columns in (
        {"Ticket": codes, "text": NEW[::-1], "Description": NEW},
        {"Ticket": codes, "complaint": NEW},
    ):
        assert found.predict(pd.DataFrame(columns)).labels == list(TRUTH)
    for columns in ({"text": NEW, "reply": NEW}, {"Ticket": codes, "desk": "north"}):
        with pytest.raises(InputError, match=r"of texts, among .* --text-column"):
            found.predict(pd.DataFrame(columns))


def test_a_text_in_other_capitals_or_spacing_is_the_same_example(trunk, router):
    texts, labels = tickets(10)
    retyped = [x.upper().replace(" ", "  ") for x in texts]
    doubled = runs.adapt(support=([*texts, *retyped], [*labels, *labels]), trunk=trunk)
    assert "repeat others" in doubled.guarantee()
    assert doubled.error_bound is None
    card = runs.Classifier.load(router).score((retyped, labels))
    assert "Its own examples include 30 of these" in str(card)


def test_a_folder_with_the_hashes_of_exact_texts_still_knows_them(trunk):
    texts = as_texts(["Card  Lost", "Refund"])
    found = embedded(load_backbone(trunk), data.Dataset.unlabelled("new", texts))
    assert were_seen(found, fingerprints(texts[:1])).tolist() == [True, False]


def test_half_of_the_fitted_texts_is_refused(trunk):
    texts, labels = tickets(10)
    frame = pd.DataFrame({"subject": texts, "body": texts, "label": labels})
    with pytest.raises(InputError, match="no column 'subject'"):
        runs.adapt(support=frame, trunk=trunk).predict(frame[["body"]])


def test_a_blank_text_keeps_its_place_and_an_unreadable_one_is_not_confident(
    router, tmp_path, capsys
):
    texts = [NEW[0], "", "  ", "รถไฟมาสาย", NEW[1]]
    pd.DataFrame({"description": texts, "label": "", "notes": ""}).to_csv(tmp_path / "new.csv")
    rows = answers(capsys, router, tmp_path / "new.csv", max_error=0.4)
    assert [row["confident"] for row in rows] == ["true", "false", "false", "false", "true"]
    assert [rows[x]["label"] for x in (0, 1, 2, 4)] == [TRUTH[0], "", "", TRUTH[1]]
    assert rows[1]["probability"] == ""


def test_texts_that_the_backbone_cannot_read_are_not_fitted(trunk):
    with pytest.raises(InputError, match=r"can't read most of the letters in 100% .* --trunk hf:"):
        runs.adapt(support=(["ข้าวผัดอร่อย", "รถไฟมาสาย"], ["food", "travel"]), trunk=trunk)


def test_the_decimal_mark_is_the_fitted_one_unless_a_table_shows_its_own(tmp_path):
    rows = [f"{n / 10:.3f}\t0,{n}\t{'high' if n > 37 else 'low'}" for n in range(15, 60)]
    (tmp_path / "t.tsv").write_text("\n".join(["wage\trating\tlabel", *rows]))
    found = runs.adapt(support=tmp_path / "t.tsv", certify=False)
    for row, wage in {"4.900\t0": 4900, "4.900\t0.5": 4.9}.items():
        (tmp_path / "new.tsv").write_text(f"wage\trating\n{row}\n")
        rows = list_inputs(tmp_path / "new.tsv", Reading(schema=found._record.schema))
        assert rows.inputs[0, 0] == np.float32(wage)


def test_rows_that_no_guarantee_covers_are_not_confident():
    frame, labels = sizes()
    found = runs.adapt(support=(frame.assign(bark=labels), labels))
    new = frame[:5].assign(bark=labels[:5])
    assert found.confident(new).all()
    new.loc[1, "length"] *= 1000
    new.loc[2, ["length", "width", "bark"]] = np.nan, np.nan, "blue"
    new.loc[3] = np.nan
    new.loc[4, "depth"] = np.nan
    assert found.confident(new).tolist() == [True, False, False, False, True]
    assert [bool(label) for label in found.predict(new).labels] == [True, True, True, False, True]


def test_held_out_rows_that_would_not_be_answered_certify_nothing():
    """Rows of gaps are all right here, and the others are wrong three times in ten."""
    random, y = np.random.default_rng(0), np.arange(200) % 2
    x = random.normal(size=(200, 3)) + np.outer(y, [1, 0, 0])
    x[20:, 0], x[20:, 1:] = 20 * y[20:] - 10 + x[20:, 0], np.nan
    found = runs.adapt(support=(pd.DataFrame(x, columns=[*"abc"]), y))
    assert found.error_bound < 0.15
    assert "none is confident" in found.guarantee(max_error=0.15)


@pytest.mark.parametrize("form", [pd.DataFrame, np.array])
def test_gaps_that_tell_the_class_are_used(form):
    frame, labels = sizes()
    frame = pd.DataFrame(
        {"dose": frame.depth.where(labels == "a"), "noise": frame.depth[::-1].values}
    )
    assert FewShotClassifier().fit(form(frame[:100]), labels[:100]).score(form(frame), labels) == 1


def test_the_estimator_takes_any_whole_seed_and_says_what_it_reads():
    frame, labels = sizes()
    assert (
        FewShotClassifier(random_state=np.int64(3)).fit(frame, labels).classifier_._record.seed == 3
    )
    tags = get_tags(FewShotClassifier()).input_tags
    assert all((tags.string, tags.categorical, tags.three_d_array, tags.allow_nan))


def saved_bytes(classifier, folder):
    classifier.save(folder)
    return pickle.dumps(classifier) + b"".join(x.read_bytes() for x in folder.iterdir())


@pytest.mark.parametrize("copies", [1, 30])
def test_no_id_is_saved(copies, tmp_path):
    frame, labels = sizes()
    frame = frame.assign(label=np.roll(labels, 1)[::-1], length=frame.depth**2, width=-frame.depth)
    frame = pd.concat([frame, frame[:copies]])
    frame["id"] = [f"member{n}@example.org" for n in range(len(frame))]
    found = runs.adapt(support=frame)
    assert b"example.org" not in saved_bytes(found, tmp_path / "c")
    assert (
        copies == 1
        or "row 200, row 201" in runs.adapt(support=frame.drop(columns="id")).guarantee()
    )


def test_the_report_has_row_numbers_and_texts_only_if_asked(trunk, tmp_path):
    texts, labels = tickets(10)
    frame = pd.DataFrame({"text": ["rare", *texts], "label": ["odd", *np.roll(labels, 4)]})
    options = {"support": frame, "trunk": trunk, "min_class_size": 2}
    plain = saved_bytes(runs.adapt(**options), tmp_path / "plain")
    shown = saved_bytes(runs.adapt(**options, show_examples=True), tmp_path / "shown")
    assert not any(text.encode() in plain for text in texts)
    rows = [n for n, text in enumerate(frame.text) if f">{text}<".encode() in shown]
    assert rows == [n for n in range(len(frame)) if f">row {n}<".encode() in plain] != []


def test_no_picture_and_no_needless_path_is_saved(tmp_path):
    images, labels = stripes(2, 6).reshape(12, 16, 16), np.arange(12) % 2
    options = {"trunk": f"hf:{write_checkpoint(tmp_path / 'm', 'basic')}"}
    for show in (False, True):
        runs.adapt(
            support=(images, labels), out=tmp_path / f"{show}", show_examples=show, **options
        )
        assert (tmp_path / f"{show}/mistakes.png").exists() == show
    features = runs.embed(
        data.dataset_from_arrays(images, labels), out=tmp_path / "x.npz", **options
    )
    assert str(tmp_path) in str(features["backbone"])
    found = runs.adapt(support=tmp_path / "x.npz")
    assert str(tmp_path).encode() not in saved_bytes(found, tmp_path / "c")
    assert len(found.predict(tmp_path / "x.npz").labels) == 12


def test_a_request_leaves_nothing_on_disk(router, tmp_path, monkeypatch):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path))
    found = runs.Classifier.load(router)
    assert found.predict(NEW).labels == list(TRUTH)
    assert found.score((NEW, TRUTH)).accuracy == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
def test_answers_that_cannot_be_written_are_called_incomplete(
    router, tmp_path, capsys, monkeypatch
):
    (tmp_path / "new.txt").write_text("\n".join(NEW))
    with open("/dev/full", "w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(flags("predict", router, inputs=tmp_path / "new.txt")) == 1
    assert capsys.readouterr().err.endswith("Those written are incomplete.\n")


def with_blanks(count):
    """Equal classes. Every input of `c` is blank, and its gaps give the fit that class."""
    frame, labels = sizes(2 * count)
    rows = pd.concat([frame, frame[:count] * np.nan], ignore_index=True)
    return rows.assign(label=[*labels, *"c" * count])


def test_a_blank_row_is_scored_as_a_mistake_and_taken_for_no_class(tmp_path):
    rows = with_blanks(100)
    found = runs.adapt(support=rows[:200])
    rows["label"] = [*rows.label[:200], *"ab" * 50]
    answers = np.array(found.predict(rows).labels)
    assert (answers[200:] == "").all()
    card, is_right = found.score(rows), answers == rows.label
    assert card.examples == 300
    assert card.accuracy == pytest.approx(is_right.mean())
    assert card.checks[0].measured == pytest.approx(1 - is_right.mean())
    for name, score in card.classes.items():
        assert score.precision == pytest.approx(is_right[answers == name].mean())
        assert score.recall == pytest.approx(is_right[rows.label == name].mean())
    assert sum(count for *_, count in card.confused) == (~is_right[:200]).sum()
    assert "no answer for 100 inputs" in str(card)
    card.save(tmp_path / "scores")
    with pytest.raises(InputError, match="nothing to go by"):
        found.score(rows[200:])


def test_a_regression_is_scored_on_the_rows_that_it_answers():
    rows = with_blanks(100).assign(label=lambda x: x.length.fillna(1000))
    found = runs.adapt(support=rows[:200], target_column="label", loss_cap=4)
    card, answered = found.score(rows), found.score(rows[:200])
    assert card.examples == 200
    assert card.mean_squared_error == pytest.approx(answered.mean_squared_error)
    assert card.checks[0].measured == pytest.approx((2 * answered.checks[0].measured + 4) / 3)
    assert "no answer for 100 inputs" in str(card)


def test_a_blank_held_out_row_of_equal_classes_is_a_mistake():
    rows = with_blanks(100)
    found = runs.adapt(support=rows, independent_rows=True)
    assert found._record.problem.is_balanced
    assert found.error_bound > np.mean(found.predict(rows).labels != rows.label) >= 1 / 3
    assert "c  0 of 50 right" in str(found)


def test_a_blank_held_out_row_of_a_regression_costs_the_cap():
    rows = with_blanks(100).assign(label=lambda x: x.length.fillna(x.length.mean()))
    options = {"target_column": "label", "loss_cap": 1e4, "independent_rows": True}
    found = runs.adapt(support=rows[:200], held_out=rows[200:], **options)
    assert found.error_bound == pytest.approx(1e4)
