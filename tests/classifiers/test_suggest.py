"""Choosing what to label, the files that go back to `adapt`, and answers that can be joined."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from metalearn import Examples, InputError, classifiers, data, runs
from metalearn.classifiers.choosing import most_informative
from metalearn.classifiers.linear import Logistic, Names, logits_of
from metalearn.cli import main
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import TOPICS, tickets, write_text_checkpoint
from tests.helpers import flags, refusal, stripes, write_folders


def table_of(count, seed=0):
    """Its label is the sign of `size`. The last colour is rare."""
    random = np.random.default_rng(seed)
    colours = random.choice(["red", "-blue", "green"], count, p=[0.6, 0.38, 0.02])
    numbers = {x: random.normal(size=count).round(4) for x in ("size", "weight")}
    return pd.DataFrame({"ticket_id": 900 + 3 * np.arange(count), **numbers, "colour": colours})


PILE = table_of(400)


def written(capsys, *command, **settings):
    capsys.readouterr()
    assert main(flags(*command, **settings)) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str, keep_default_na=False)


def suggested(classifier, count, pile=PILE, **options):
    found = pd.DataFrame(classifiers.suggest(classifier, pile, count, **options))
    return found.assign(label=np.where(found["size"].astype(float) > 0, "big", "small"))


def saved(folder, **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in tables]


@pytest.fixture(scope="module")
def first():
    return suggested(None, 30)


@pytest.fixture(scope="module")
def sample():
    return suggested(None, 60, at_random=True)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, first, sample):
    folder = tmp_path_factory.mktemp("rounds")
    return runs.adapt(support=saved(folder, first=first, sample=sample), out=folder / "c"), folder


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return f"hf:{write_text_checkpoint(tmp_path_factory.mktemp('model'))}"


def test_with_no_classifier_each_cluster_gives_its_middle_and_no_copy_is_given():
    points = np.repeat([0.0, 50, 100], [9, 5, 3]) + np.r_[-4:5, -2:3, -1:2]
    assert points[most_informative(points[:, None], 3, 0)].tolist() == [0, 50, 100]
    assert len(most_informative(np.repeat(points[:4, None], 5, 0), 10, 0)) == 4


def test_a_classifier_asks_about_its_boundary_and_skips_its_examples(fitted, first, sample):
    found = suggested(fitted[0], 20)
    nearer = found["size"].astype(float).abs(), PILE["size"].abs()
    assert stats.mannwhitneyu(*nearer, alternative="less").pvalue < 0.01
    asked = PILE[PILE.ticket_id.astype(str).isin(found.ticket_id)].set_index("ticket_id")
    asked = asked.loc[found.ticket_id.astype(int)].reset_index()
    assert found.suggested_label.tolist() == fitted[0].predict(asked).labels
    others = PILE.ticket_id[fitted[0].suggest(PILE, len(PILE))].astype(str)
    assert sorted([*others, *first.ticket_id, *sample.ticket_id]) == sorted(
        map(str, PILE.ticket_id)
    )


def test_no_row_is_on_both_sides_however_the_pile_is_sorted_or_grown(fitted):
    reserved = set(suggested(None, 400, at_random=True).ticket_id)
    assert stats.binomtest(len(reserved), len(PILE), 1 / 4).pvalue > 0.01
    grown = pd.concat([table_of(50, seed=1).assign(ticket_id=range(50)), PILE[::-1]])
    assert reserved.isdisjoint(suggested(fitted[0], 450, grown).ticket_id)
    assert reserved < set(suggested(None, 450, grown, at_random=True, seed=3).ticket_id)
    assert reserved == set(suggested(None, 400, at_random=True, ignore_columns="weight").ticket_id)


def test_the_rows_of_one_patient_stay_on_one_side():
    pile = PILE.assign(patient=np.arange(400) % 40)
    chosen, sample = (suggested(None, 400, pile, at_random=x).patient for x in (False, True))
    assert len(chosen) + len(sample) == 400
    assert {*chosen}.isdisjoint(sample)


def test_one_file_may_hold_both_kinds_and_numbers_to_predict(tmp_path, first, sample):
    both = pd.concat([sample, first])
    (path,) = saved(tmp_path, both=both.assign(label=both.weight.mask(both.index == 59)))
    found = data.load_dataset(path, target_column="price")
    assert found.parts.tolist() == ["test"] * 59 + ["chosen"] * 30
    np.testing.assert_allclose(found.targets, found.inputs[:, 1], rtol=1e-6)


def test_a_sample_keeps_the_share_of_an_input_that_repeats():
    pile = np.where(np.arange(4000) % 2, 0.5, np.arange(4000))[:, None]
    rows = np.int32(classifiers.suggest(None, pile, 500, at_random=True)["index"])
    assert stats.binomtest(int((rows % 2).sum()), 500).pvalue > 0.01


def test_a_second_sample_goes_on_from_the_first_and_shows_no_likely_label(fitted):
    more = suggested(fitted[0], 10, at_random=True)
    assert more.ticket_id.tolist() == suggested(None, 70, at_random=True).ticket_id[60:].tolist()
    assert {*more.suggested_label} == {""}


def test_the_sample_alone_certifies(fitted, sample):
    classifier = fitted[0]
    errors = (classifier.predict(sample).labels != sample.label).sum()
    bound = stats.beta.ppf(0.95, errors + 1, len(sample) - errors)
    assert classifier.error_bound == pytest.approx(bound, abs=1e-6)


def test_chosen_rows_certify_nothing_even_beside_a_table_of_ones_own(tmp_path, first):
    own = table_of(40, seed=2).assign(team=lambda x: np.where(x["size"] > 0, "big", "small"))
    files = saved(tmp_path, own=own.assign(note="x"), first=first)
    classifier = runs.adapt(support=files, label_column="team", ignore_columns="note")
    assert (classifier.error_bound, sum(classifier.class_sizes)) == (None, 70)


def test_a_sample_that_was_fitted_guides_no_choice(tmp_path, sample):
    classifier = runs.adapt(support=saved(tmp_path, sample=sample)[0])
    assert classifier.error_bound is not None
    assert suggested(classifier, 20)["size"].astype(float).abs().mean() > 0.5


@pytest.mark.parametrize(
    ("unlabelled", "deleted", "certifying"), [(range(50, 60), (), 50), ([7], (), 0), ((), [7], 0)]
)
def test_a_sample_may_stop_early_but_skip_no_row(tmp_path, sample, unlabelled, deleted, certifying):
    part = sample.assign(label=sample.label.mask(sample.index.isin(unlabelled))).drop(list(deleted))
    found = data.load_dataset(saved(tmp_path, part=part.sort_values("label"))[0])
    assert len(found.labels) == 60 - len(unlabelled) - len(deleted)
    assert (found.parts == "test").sum() == certifying


def test_files_come_back_from_a_spreadsheet_with_the_categories_of_all(tmp_path, first, sample):
    common = first[first.colour != "green"].assign(label=lambda x: x.label.mask(x.index < 3))
    rare = sample.assign(colour=["green", *sample.colour[1:].replace("-blue", "'-blue")])
    common.to_excel(tmp_path / "a.xlsx", index=False)
    rare = rare.astype({"size": float, "weight": float})[rare.columns[::-1]]
    rare.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    found = data.load_dataset([tmp_path / "a.xlsx", tmp_path / "b.csv"])
    assert {*found.features} == {"size", "weight", "colour=-blue", "colour=red", "colour=green"}
    sizes = np.float32([*common.dropna()["size"], *sample["size"]])
    np.testing.assert_array_equal(found.inputs[:, found.features.index("size")], sizes)
    assert found.parts.tolist() == ["chosen"] * len(common.dropna()) + ["test"] * 60


def test_the_rows_that_a_pile_has_labels_for_are_skipped():
    pile = PILE.assign(label=["big"] * 380 + [""] * 20)
    assert {*suggested(None, 100, pile).ticket_id} <= {*map(str, PILE.ticket_id[380:])}


def test_texts_come_back_whole_and_names_serve_the_classes_with_no_example(tmp_path, trunk, capsys):
    texts = [f'{x}\nmy, "old"' if n % 2 else f"={x}" for n, x in enumerate(tickets(20)[0])]
    (pile,) = saved(tmp_path, pile=pd.DataFrame({"text": texts}))
    (classes := tmp_path / "classes.txt").write_text("\n".join(TOPICS[:3]))
    found = written(capsys, "suggest", inputs=pile, classes=classes, trunk=trunk, count=30)
    assert list(found) == ["index", "text", "suggested_label", "label", "drawn"]
    assert not found.text.str.startswith("=").any()
    assert {*found.suggested_label} == {*TOPICS[:3]}
    rows = found["index"].astype(int)
    found["label"] = np.array([*TOPICS[:2], ""])[rows // 20]
    (filled,) = saved(tmp_path, filled=found)
    assert data.load_dataset(filled).inputs.tolist() == [texts[x] for x in rows if x < 40]
    classifier = runs.adapt(support=filled, classes=classes, trunk=trunk)
    assert dict(zip(classifier.class_names, classifier.class_sizes, strict=True))[TOPICS[2]] == 0
    assert classifier.predict([TOPICS[2]]).labels == [TOPICS[2]]


def test_a_caption_serves_a_class_that_has_no_photo():
    random, targets = np.random.default_rng(0), np.arange(60) % 3
    captions = np.float32(0.3 * np.eye(3, 5) + np.eye(5)[3])
    photos = np.float32(
        0.3 * np.eye(3, 5)[targets] + np.eye(5)[4] + random.normal(0, 0.02, (60, 5))
    )
    seen = Examples(photos[targets < 2], targets[targets < 2], np.ones(40, bool), num_classes=3)
    solver = Logistic(seen, Names(captions, are_examples=False), unseen=(2,))
    assert (logits_of(solver.fit(0.1, np.zeros(40, bool)), photos).argmax(1) == targets).all()


@pytest.mark.slow
def test_photos_go_round_by_their_paths(tmp_path, capsys):
    trunk = f"hf:{write_checkpoint(tmp_path / 'model', 'basic')}"
    pile = write_folders(tmp_path / "pile", dict(zip("ab", stripes(2, 30), strict=True)))
    files = {}
    for name, at_random in (("chosen", False), ("sample", True)):
        found = written(capsys, "suggest", inputs=pile, trunk=trunk, count=8, at_random=at_random)
        files[name] = found.assign(label=[x.split("/")[-2] for x in found.file_name])
    (tmp_path / "elsewhere").mkdir()
    support = list(map(str, saved(tmp_path / "elsewhere", **files)))
    assert main([*flags("adapt", trunk=trunk, out=tmp_path / "c"), "--support", *support]) == 0
    assert "on 8 held-out" in capsys.readouterr().out
    shutil.copy(files["chosen"].file_name[0], pile / "copy.png")
    rest = written(capsys, "suggest", tmp_path / "c", inputs=pile)
    assert {*rest.file_name}.isdisjoint([*pd.concat(files).file_name, str(pile / "copy.png")])


def test_flipped_labels_are_doubted_and_no_held_out_row_is(tmp_path):
    table = table_of(150).assign(size=lambda x: x["size"] + 2 * np.sign(x["size"]))
    is_big = (table["size"] > 0) ^ table.index.isin([5, 50, 120])
    table["label"] = np.where(is_big, "big", "small")
    support, held_out = saved(tmp_path, own=table[:100], test=table[100:])
    runs.adapt(support=support, held_out=held_out, out=tmp_path / "c")
    doubted = runs.Classifier.load(tmp_path / "c").doubtful_labels
    assert {x.place for x in doubted} == {"own.csv, row 5", "own.csv, row 50"}
    page = BeautifulSoup((tmp_path / "c/report.html").read_text(), "html.parser")
    assert [row.td.text for row in page.table("tr")[1:]] == [x.place for x in doubted]


def test_answers_join_back(fitted, tmp_path, capsys):
    classifier, folder = fitted
    new = PILE[:5].assign(label=list("vwxyz"), note="=1+1")
    (path,) = saved(tmp_path, new=new)
    options = {"inputs": path, "keep_columns": "note,label", "probabilities": True}
    found = written(capsys, "predict", folder / "c", **options)
    assert found.ticket_id.astype(int).tolist() == new.ticket_id.tolist()
    assert (found.input_label.tolist(), {*found.note}) == (list("vwxyz"), {"'=1+1"})
    every = found[[f"probability_{name}" for name in classifier.class_names]].astype(float)
    np.testing.assert_allclose(every, classifier.predict(path).probabilities, atol=1e-6)
    assert "'nope'" in refusal(capsys, "predict", folder / "c", inputs=path, keep_columns="nope")


def test_mistakes_are_named(tmp_path, first):
    with pytest.raises(InputError, match="--count must be"):
        classifiers.suggest(None, PILE, 0)
    with pytest.raises(InputError, match="can't name the inputs"):
        classifiers.suggest(None, np.zeros((9, 4, 4), np.uint8))
    blank, edited = saved(tmp_path, a=first.assign(label=""), b=first)
    with pytest.raises(InputError, match="has no labels yet"):
        runs.adapt(support=blank)
    with pytest.raises(InputError, match="no whole random sample"):
        runs.adapt(support=edited, held_out=edited)
    edited.write_text(edited.read_text().replace("chosen", "done", 1))
    with pytest.raises(InputError, match="row 1 has 'done'"):
        runs.adapt(support=edited)


def test_a_sample_draws_a_patient_with_many_rows_no_more_often():
    patients = np.append(np.repeat(np.arange(200), 15), np.arange(200, 1200))
    pile = pd.DataFrame({"size": np.sqrt(np.arange(4000)), "patient": patients})
    drawn = suggested(None, 200, pile, at_random=True).patient.astype(int).unique()
    assert stats.binomtest(int((drawn < 200).sum()), len(drawn), 1 / 6).pvalue > 0.01
