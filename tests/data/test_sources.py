import json

import numpy as np
import pytest

from metalearn import InputError
from metalearn.data import load_dataset, load_split
from metalearn.data.readers.splits import _STANDARD

IMAGES = np.arange(4 * 9, dtype=np.uint8).reshape(4, 3, 3)


def load(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return load_dataset(tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"y": [2, 0, 2, 0], "class_names": ["a", "b", "c"]}, "caca"),
        ({"y": [[2], [0], [2], [0]], "class_names": [b"a", b"b", b"c"]}, "caca"),
        ({"y": [7, 3, 7, 3]}, "7373"),
        ({"y": list("caca")}, "caca"),
        ({"y": [7.0, 3.0, 7.0, 3.0]}, "7373"),
    ],
)
def test_each_image_keeps_its_class(tmp_path, arrays, expected):
    dataset = load(tmp_path, x=IMAGES, **arrays)
    assert "".join(dataset.class_names[label] for label in dataset.labels) == expected
    np.testing.assert_array_equal(dataset.select([expected[0]]).inputs[..., 0], IMAGES[::2])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES}, "must hold arrays 'x' and 'y'"),
        ({"x": IMAGES, "y": [0, 1]}, "each of the 4 examples"),
        ({"x": IMAGES[0, 0], "y": [0, 1, 2]}, r"has shape \(3,\)"),
        ({"x": IMAGES * np.nan, "y": [0] * 4}, "Image 0 .* NaN"),
        ({"x": IMAGES.astype(int) * 100, "y": [0] * 4}, "from 0 to 255"),
        ({"x": IMAGES, "y": [0, 1, 2, 3], "class_names": ["a"]}, "run from 0 to 3"),
        ({"x": IMAGES, "y": [0, 1, 0, 1], "class_names": ["a", "a"]}, "Two classes .* 'a'"),
        ({"x": IMAGES, "y": np.array([{}, {}, {}, {}])}, "never unpickled"),
        ({"x": IMAGES, "y": np.ones((4, 2))}, "one integer or name"),
        ({"x": np.full((4, 2), 1e300), "y": [0] * 4}, "Row 0 .* infinity"),
        ({"x_train": IMAGES, "y_test": [0] * 4}, "but holds"),
        ({"x": IMAGES, "y": [0.5] * 4}, "--target-column"),
    ],
)
def test_bad_files_are_explained(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


@pytest.mark.parametrize(
    "keys", [("images", "labels"), ("X", "y"), ("x_train", "y_train"), ("features", "targets")]
)
def test_other_key_names_and_any_integers_are_read(tmp_path, keys):
    dataset = load(tmp_path, **dict(zip(keys, (IMAGES / 255, [-5, 10**12, -5, 3]), strict=True)))
    assert [dataset.class_names[i] for i in dataset.labels] == ["-5", str(10**12), "-5", "3"]
    np.testing.assert_allclose(dataset.inputs[..., 0], IMAGES / 255, rtol=1e-6)


def test_training_and_test_parts_are_joined(tmp_path):
    dataset = load(tmp_path, x_test=IMAGES[3:], y_test=[1], x_train=IMAGES[:3], y_train=[0, 1, 0])
    assert dataset.digest == load(tmp_path, x=IMAGES, y=[0, 1, 0, 1]).digest


def test_integer_vectors_are_numbers_and_not_pixels(tmp_path):
    dataset = load(tmp_path, x=np.array([[200, 1], [3, 4]], np.uint8), y=["a", "b"])
    assert (dataset.inputs.dtype, dataset.inputs[0, 0]) == (np.float32, 200)


def test_arrays_past_the_memory_limit_are_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("metalearn.data.memory.machine_memory", lambda: 3 * 10**5)
    np.savez_compressed(tmp_path / "big.npz", x=np.zeros((10**5, 2)), y=np.zeros(10**5))
    monkeypatch.delattr(np, "load")
    with pytest.raises(InputError, match="a third of this machine's memory"):
        load_dataset(tmp_path / "big.npz")


def test_caltech_256_has_a_fixed_split_without_its_clutter():
    names = ["001.ak47", *(f"{number:03}.thing" for number in range(2, 257)), "257.clutter"]
    split = load_split("caltech-256", names)
    assert [len(part) for part in split] == [150, 56, 50]
    assert sorted(name for part in split for name in part) == names[:-1]
    assert [name[:3] for name in split.test[:5]] == ["006", "008", "020", "021", "022"]
    assert load_split("default", names[::-1]) == split
    with pytest.raises(InputError, match="the data has 10"):
        load_split("caltech-256", names[:10])


def test_the_digest_follows_the_content_and_not_the_file(tmp_path):
    np.savez_compressed(tmp_path / "packed.npz", x=IMAGES, y=[0, 0, 1, 1])
    digest = load_dataset(tmp_path / "packed.npz").digest
    assert load(tmp_path, x=IMAGES, y=[0, 0, 1, 1]).digest == digest
    assert load(tmp_path, x=IMAGES, y=[0, 1, 1, 1]).digest != digest
    assert load(tmp_path, x=IMAGES + 1, y=[0, 0, 1, 1]).digest != digest


def test_glyphs_never_change():
    """Saved runs on glyphs can be resumed only while this digest stands."""
    glyphs = load_dataset("glyphs")
    assert (glyphs.inputs.shape, len(glyphs.class_names)) == ((9600, 32, 32, 1), 120)
    assert glyphs.digest == "6b2de3f126b99609f5c243c0eb92455c1e86e4d8fc15026cc5644bc07426cb22"


def test_both_standard_splits_divide_the_same_hundred_classes():
    names = [name for part in json.loads(_STANDARD["fc100"].read_text()).values() for name in part]
    cifar_fs, fc100 = load_split("cifar-fs", names), load_split("fc100", names)
    assert [len(part) for part in (*cifar_fs, *fc100)] == [64, 16, 20, 60, 20, 20]
    assert {"baby", "boy", "girl", "man", "woman"} <= set(fc100.test)


def test_the_default_split_ignores_the_order_of_the_classes():
    names = [str(number) for number in range(50)]
    split = load_split("default", names)
    assert split == load_split("default", names[::-1])
    assert [len(part) for part in split] == [32, 8, 10]
    assert sorted(name for part in split for name in part) == sorted(names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"train": ["a"], "val": [], "test": ["a"]}', "lists 'a' twice"),
        ('{"train": ["a"], "val": [], "test": ["z"]}', "lacks, such as 'z'"),
        ('{"train": ["a"]}', "three lists"),
        ("{", "not valid JSON"),
    ],
)
def test_bad_splits_are_explained(tmp_path, text, message):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_split(str(tmp_path / "split.json"), ["a", "b"])


def test_a_split_file_may_come_from_windows(tmp_path):
    text = '\ufeff{"train": ["b ", "a"],\r\n"val ": ["e\u0301"], "test": [3]}'
    (tmp_path / "split.json").write_bytes(text.encode())
    assert load_split(str(tmp_path / "split.json"), "abé3") == (("a", "b"), ("é",), ("3",))
