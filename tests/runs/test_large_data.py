"""Data that doesn't fit in memory gives the results that it gives where it fits."""

import shutil
from collections import namedtuple

import numpy as np
import pytest

from metalearn import InputError, runs
from metalearn.data import load_dataset, memory
from metalearn.data.host_rows import HostRows
from metalearn.data.readers import loading
from metalearn.runs.sources import episodes, find_source
from metalearn.runs.sources import source as sources
from tests.backbones.tiny import write_checkpoint
from tests.helpers import stripes, write_folders

LIMIT = 500


@pytest.fixture
def shrink(monkeypatch):
    def shrink():
        for module in (sources, episodes):
            monkeypatch.setattr(module, "memory_limit", lambda: LIMIT)
        monkeypatch.setattr(memory, "_BLOCK_BYTES", 200)

    return shrink


def numbers(tree):
    if isinstance(tree, dict | list):
        return [
            x for each in (tree.values() if isinstance(tree, dict) else tree) for x in numbers(each)
        ]
    return [tree] if isinstance(tree, float) else []


def check_same_on_disk(tmp_path, shrink, settings):
    expected = runs.run(out=tmp_path / "memory", **settings)
    shrink()
    found = runs.run(out=tmp_path / "disk", **settings)
    assert isinstance(runs.load(tmp_path / "disk").tasks("train").inputs, HostRows)
    assert (found["data"], found["first_task"]) == (expected["data"], expected["first_task"])
    np.testing.assert_allclose(numbers(found), numbers(expected), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_features_with_codes_and_every_guarantee(tmp_path, shrink, on_vectors):
    guarantees = {"certify": True, "theorems": True, "environment_draws": 4, "forecast_tasks": 0}
    check_same_on_disk(tmp_path, shrink, on_vectors | guarantees | {"devices": 2})


@pytest.mark.slow
def test_a_folder_of_images_is_pretrained_on_and_then_read_from_its_cache(
    tmp_path, shrink, settings, monkeypatch
):
    folder = write_folders(tmp_path / "data", {f"c{i}": x for i, x in enumerate(stripes(12, 8))})
    settings = settings | {"data": folder, "method": "proto", "steps": 4}
    shrink()
    found = runs.run(out=tmp_path / "decoded", **settings)
    monkeypatch.setattr(loading, "decode_images", None)
    assert isinstance(runs.load(tmp_path / "decoded").tasks("train").inputs, HostRows)
    monkeypatch.undo()
    expected = runs.run(out=tmp_path / "memory", **settings)
    np.testing.assert_allclose(numbers(found), numbers(expected), rtol=1e-3)


@pytest.mark.slow
def test_a_backbones_features(tmp_path, shrink, settings):
    trunk = f"hf:{write_checkpoint(tmp_path / 'model', 'dinov2')}"
    chosen = {name: settings[name] for name in ("data", "ways", "shots", "queries", "certify")}
    check_same_on_disk(tmp_path, shrink, chosen | {"trunk": trunk, "method": "scratch"})


def test_each_part_has_its_own_rows(shrink, on_vectors):
    def parts():
        source = find_source({"data": str(on_vectors["data"])})
        return [source.examples(part).inputs for part in ("train", "val", "test")]

    expected = parts()
    shrink()
    for found, rows in zip(parts(), expected, strict=True):
        assert isinstance(found, HostRows)
        np.testing.assert_array_equal(found[:], rows)


IMAGES = np.random.RandomState(0).randint(0, 256, (40, 3, 6, 6))
LABELS = np.arange(40) // 7


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS},
        {"x": np.asfortranarray(IMAGES.reshape(40, -1) / 7), "y": LABELS},
        {"x": IMAGES.reshape(40, -1).astype(">f4"), "y": LABELS},
        {"x": IMAGES[:35], "y": LABELS[:35], "x_test": IMAGES[35:], "y_test": LABELS[35:]},
    ],
    ids=["channels first", "Fortran order", "big-endian", "parts"],
)
def test_any_layout_of_a_file_is_read_to_disk_as_it_is_to_memory(tmp_path, shrink, save, arrays):
    save(path := tmp_path / "data.npz", **arrays)
    expected = load_dataset(path, min_class_size=6)
    shrink()
    with sources.large_inputs_on_disk():
        found = load_dataset(path, min_class_size=6)
    assert isinstance(found.inputs.base, np.memmap)
    assert found.digest == expected.digest


def test_a_damaged_file_or_a_small_disk_is_refused(tmp_path, shrink, monkeypatch):
    np.savez(path := tmp_path / "data.npz", x=IMAGES, y=LABELS)
    content = path.read_bytes()
    path.write_bytes(content[:9000] + bytes([content[9000] ^ 1]) + content[9001:])
    shrink()
    with pytest.raises(InputError, match="CRC"):
        runs.run(out=tmp_path / "run", data=path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(9))
    with pytest.raises(InputError, match="larger disk"):
        runs.run(out=tmp_path / "run", data=path)
