import json

import numpy as np
import pytest

from metalearn import InputError
from metalearn.data import load_dataset, load_split
from metalearn.data.splits import _STANDARD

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
        ({"x": IMAGES, "y": [0, 1]}, "each of the 4 images"),
        ({"x": IMAGES[0, 0], "y": [0, 1, 2]}, r"has shape \(3,\)"),
        ({"x": IMAGES * np.nan, "y": [0] * 4}, "Image 0 .* NaN"),
        ({"x": IMAGES.astype(int) * 100, "y": [0] * 4}, "from 0 to 255"),
        ({"x": IMAGES, "y": [0, 1, 2, 3], "class_names": ["a"]}, "runs from 0 to 3"),
        ({"x": IMAGES, "y": [0, 1, 0, 1], "class_names": ["a", "a"]}, "Two classes .* 'a'"),
        ({"x": IMAGES, "y": np.array([{}, {}, {}, {}])}, "can't be read"),
    ],
)
def test_bad_files_are_explained(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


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
    text = '\ufeff{"train": ["b ", "a"],\r\n"val": [], "test": [3]}'
    (tmp_path / "split.json").write_bytes(text.encode())
    assert load_split(str(tmp_path / "split.json"), "ab3") == (("a", "b"), (), ("3",))
