"""Benchmarks' layouts, in folders, arrays and lists."""

import json

import numpy as np
import pytest
from PIL import Image

from metalearn import InputError
from metalearn.data import load_dataset, load_split
from metalearn.data.readers.options import Reading
from metalearn.encoders import VectorEncoder
from tests.data.test_tables import read

NAMES = [f"kind{number:02}" for number in range(16)]
PARTS = {"train": NAMES[:8], "val": NAMES[8:11], "test": NAMES[11:]}
SPLIT = tuple(map(tuple, PARTS.values()))
Y = np.repeat(np.arange(4), 6)
X = np.random.RandomState(0).normal(size=(24, 8)).astype(np.float32)


def image(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), shade).save(path, format="PNG")


def lines(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows))


def load(folder, reading=None, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return read(folder / "data.npz", **reading or {})


def in_parts(**parts):
    """Each row's features are its label."""
    arrays = {}
    for part, classes in parts.items():
        labels = np.repeat(classes, 2)
        arrays |= {f"x_{part}": np.column_stack([labels, labels]), f"y_{part}": labels}
    return arrays


def assert_shades_are_classes(dataset):
    assert [NAMES[shade] for shade in dataset.inputs[:, 0, 0, 0]] == [
        dataset.class_names[label] for label in dataset.labels
    ]


@pytest.mark.parametrize("start", [0, 1])
def test_parts_that_each_count_from_the_start_need_a_flag(tmp_path, start):
    arrays = in_parts(
        train=range(start, 8 + start), val=range(start, 3 + start), test=range(start, 5 + start)
    )
    with pytest.raises(InputError, match=r"--parts separate.*--parts joined"):
        load(tmp_path, **arrays)
    separate = load(tmp_path, {"parts": "separate"}, **arrays)
    assert (list(map(len, separate.split)), len(separate.class_names)) == ([8, 3, 5], 16)
    together = load(tmp_path, {"parts": "joined"}, **arrays)
    assert (together.split, len(together.class_names), len(together.labels)) == (None, 8, 32)


@pytest.mark.parametrize(
    "names",
    [("train", "validation", "test"), ("BASE", "dev", "Novel"), ("meta_train", "valid", "eval")],
)
def test_parts_with_other_classes_are_the_split(tmp_path, names):
    ranges = range(8), range(8, 11), range(11, 16)
    dataset = load(tmp_path, **in_parts(**dict(zip(names, ranges, strict=True))))
    assert [set(map(int, part)) for part in dataset.split] == list(map(set, ranges))
    assert [int(dataset.class_names[x]) for x in dataset.labels] == dataset.inputs[:, 0].tolist()


def test_parts_that_share_only_some_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"share some of their classes.*--parts"):
        load(tmp_path, **in_parts(train=[3, 4, 5], test=[5, 6]))


def test_each_part_may_name_its_own_classes(tmp_path):
    names = {"class_names_train": list("abc"), "class_names_test": list("de")}
    dataset = load(tmp_path, **in_parts(train=range(3), test=range(2)), **names)
    assert dataset.split == (tuple("abc"), (), tuple("de"))


def test_an_array_with_no_part_is_the_training_part(tmp_path, caplog):
    dataset = load(tmp_path, x=X, y=Y, x_test=X + 1, y_test=Y, extra=Y)
    assert (len(dataset.labels), len(dataset.class_names), dataset.split) == (48, 4, None)
    assert caplog.messages == [
        "Read data.npz: 48 vectors of 8 features, in 4 classes of 12 ('0', '1', '2' and 1 more). "
        "Joined the parts train and test, as they have the same classes. "
        "Left out: the arrays 'extra'."
    ]
    whole = load(tmp_path, x=X, y=Y, x_train=X[:9], y_train=Y[:9], task="classification")
    assert (len(whole.labels), whole.tasks) == (24, None)
    assert load(tmp_path, {"ignore_columns": "task"}, x=X, y=Y, task=Y).tasks is None


@pytest.mark.parametrize("labels", [{}, {"y_test": np.full(24, -1)}])
def test_a_part_with_no_labels_is_left_out_and_counted(tmp_path, caplog, labels):
    dataset = load(tmp_path, x_train=X, y_train=Y, x_test=X, **labels)
    assert (len(dataset.labels), dataset.class_names) == (24, tuple("0123"))
    assert "the test part, whose 24 examples have no labels" in caplog.text


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "Y": Y, "CLASS_NAMES": list("0123")},
        {"x": X, "y": np.eye(4)[Y]},
        {"x": X[:, :, None, None], "y": Y},
        {"x": X[:, None, None, :], "y": Y},
        {"features": X, "labels": Y, "images": [f"{row}.jpg" for row in range(24)]},
    ],
)
def test_the_same_vectors_in_other_forms(tmp_path, arrays):
    assert load(tmp_path, **arrays).digest == load(tmp_path, x=X, y=Y).digest


def test_saved_embeddings_keep_their_names(tmp_path):
    names = [f"{row}.jpg" for row in range(24)]
    np.savez(tmp_path / "named.npz", features=X, labels=X[:, 0], images=names)
    assert (
        VectorEncoder.like(X).read(tmp_path / "named.npz", Reading(needs_labels=False)).row_names
        == names
    )


def test_channels_come_last_and_a_volume_is_never_silently_an_image(tmp_path, caplog):
    pixels = np.random.RandomState(0).randint(0, 256, (24, 9, 9, 9), np.uint8)
    dataset = load(tmp_path, x=pixels[:, :3], y=Y)
    np.testing.assert_array_equal(dataset.inputs, np.moveaxis(pixels[:, :3], 1, -1))
    assert load_dataset(tmp_path / "data.npz", image_shape=(5, 5)).inputs.shape == (24, 5, 5, 3)
    load(tmp_path, x=pixels, y=Y)
    assert "9 channels. If they are volumes" in caplog.text


def test_legacy_reading_is_that_of_the_earlier_formats(tmp_path):
    legacy = {"legacy": "parts"}
    assert len(load(tmp_path, legacy, x=X, y=Y, x_test=X, y_test=Y, task=Y).labels) == 24
    dataset = load(tmp_path, legacy, **in_parts(train=range(4), validation=[9], test=range(2)))
    assert (len(dataset.labels), dataset.split, dataset.tasks) == (12, None, None)
    assert load(tmp_path, legacy, x=X[:, :, None, None], y=Y).inputs.shape == (24, 8, 1, 1)


def test_small_classes_are_left_out_of_the_data_and_of_its_split(tmp_path, caplog):
    arrays = in_parts(train=[0, 0, 1], test=[2, 2, 3])
    dataset = load(tmp_path, {"min_class_size": 3}, **arrays)
    assert dataset.split == (("0",), (), ("2",))
    assert "Left out: 2 classes of fewer than 3 examples." in caplog.text
    with pytest.raises(InputError, match=r"largest class of data\.npz has 4"):
        load(tmp_path, {"min_class_size": 5}, **arrays)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    for part, names in PARTS.items():
        listed = [(f"{name}_{number}.jpg", name) for name in names for number in range(2)]
        lines(root / f"lists/{part}.csv", "filename,label", *map(",".join, listed))
        lines(root / f"txt/{part}.txt", *names)
        lines(root / f"headed/{part}.csv", "species", *names)
        lines(root / f"bare/{part}_classes.csv", *names)
        for file, name in listed:
            image(root / f"lists/images/{file}", NAMES.index(name))
            image(root / f"class_parts/wrapper/{part.upper()}/{name}/{file}", NAMES.index(name))
    split = {"train": PARTS["train"], "valid": PARTS["val"], "test": PARTS["test"]}
    (root / "split.json").write_text(json.dumps(split))
    for part in ("train", "test"):
        listed = [(f"{number}.png", NAMES[number % 3]) for number in range(6)]
        lines(root / f"loose/{part}/metadata.csv", "file_name,label", *map(",".join, listed))
        for file, name in listed:
            for folder in (f"loose/{part}", f"unlabelled/{part}", f"shared/{part}/{name}"):
                image(root / folder / file, NAMES.index(name))
    return root


@pytest.mark.parametrize("name", ["lists", "class_parts"])
def test_a_folder_has_its_own_split(layouts, name):
    dataset = load_dataset(layouts / name)
    assert (len(dataset.labels), dataset.split, dataset.left_out) == (32, SPLIT, ())
    assert_shades_are_classes(dataset)


@pytest.mark.parametrize("name", ["shared", "loose"])
def test_parts_with_the_same_classes_are_joined(layouts, name, caplog):
    dataset = load_dataset(layouts / name)
    assert (len(dataset.labels), dataset.class_names, dataset.split) == (12, (*NAMES[:3],), None)
    assert "Joined the parts train and test" in caplog.text
    assert_shades_are_classes(dataset)


def test_parts_are_never_classes(layouts):
    with pytest.raises(InputError, match="parts train, test, which are not classes"):
        load_dataset(layouts / "unlabelled")


@pytest.mark.parametrize("name", ["split.json", "txt", "bare", "headed", "lists"])
def test_splits_as_other_projects_ship_them(layouts, name):
    assert load_split(str(layouts / name), NAMES) == SPLIT


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train", "car"):
        image(tmp_path / name / "0.png")
    lines(tmp_path / "attributes.csv", "id,wheels", "0,4")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("bus", "car", "train")
    assert dataset.left_out == ("1 file (1 stray (.csv))",)


def test_class_depth(tmp_path, caplog):
    for number in range(12):
        image(tmp_path / f"alphabets/script{number % 2}/letter{number % 3}/{number}.png")
        image(tmp_path / f"nested/{NAMES[number % 2]}/images/{number}.png")
    image(tmp_path / "alphabets/script0/overview.png")
    assert np.bincount(load_dataset(tmp_path / "nested").labels).tolist() == [6, 6]
    assert not caplog.text
    assert len(load_dataset(tmp_path / "alphabets").class_names) == 2
    assert "depth 1, such as 'script0'. For the 6 inside those, give --class-depth 2" in caplog.text
    deep = load_dataset(tmp_path / "alphabets", class_depth=2)
    assert (deep.class_names[0], np.bincount(deep.labels).tolist()) == ("script0/letter0", [2] * 6)
    assert deep.left_out == ("1 file (1 outside any class folder)",)


def test_a_competitions_folder(tmp_path, caplog):
    """Its list has no endings, its test images no labels, and its sample answers mean nothing."""
    for number in range(6):
        image(tmp_path / f"train/{number}.png", number % 2)
        image(tmp_path / f"test/{number}.png", 9)
    lines(tmp_path / "train.csv", "ID,Category", *(f"{x},{NAMES[x % 2]}" for x in range(6)))
    lines(tmp_path / "sample_submission.csv", "ID,Category", *(f"{x},kind00" for x in range(6)))
    assert_shades_are_classes(load_dataset(tmp_path))
    assert "7 files (6 in no list, 1 stray (.csv))" in caplog.text
    (tmp_path / "train.csv").rename(tmp_path / "mine.csv")
    (tmp_path / "other.csv").touch()
    with pytest.raises(InputError, match="Give the one to read"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match=r"could be .*test/0\.png or .*train/0\.png"):
        load_dataset(tmp_path / "mine.csv")


@pytest.mark.parametrize(
    ("train", "loose"), [("train", "val/images"), ("seg_train/seg_train", "val2/val_pictures")]
)
def test_a_part_of_loose_images_is_no_class(tmp_path, train, loose):
    lines(tmp_path / "sample_submission.csv", "id,label", "0,a")
    lines(tmp_path / "metadata.csv", "file_name,caption", f"{loose}/0.png,a picture")
    for name in (f"{train}/a/images", f"{train}/b/images", loose):
        image(tmp_path / name / "0.png")
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, dataset.split) == (("a", "b"), None)
    assert "the val part" in dataset.left_out[-1]
