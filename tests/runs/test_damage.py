"""A flipped bit in any file of a run gives the same result or a message, and never a traceback."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from metalearn import InputError
from metalearn.cli import main
from metalearn.runs import report, run
from metalearn.runs.folder import RunFolder
from tests.helpers import flags, write_vectors

OLD_RUN = Path(__file__).parents[1] / "formats/runs/1/lml"
KINDS = [
    "run.json",
    ".run.json.spare",
    "result.json",
    "config.toml",
    "metrics.jsonl",
    "seen.npz",
    "accuracy.png",
    "checkpoints/meta/20/manifest/metadata",
    "checkpoints/meta/20/_CHECKPOINT_METADATA",
    "checkpoints/meta/20/state/_METADATA",
    "checkpoints/meta/20/state/manifest.ocdbt",
    "checkpoints/meta/20/state/d/*",
    "checkpoints/meta/20/state/ocdbt.process_0/d/*",
    "checkpoints/test-*/3/manifest/metadata",
    "encoder/anchors/0/manifest/metadata",
    "encoder/trunk/0/state/d/*",
]


def flip(path, random):
    content = bytearray(path.read_bytes())
    content[random.randint(len(content))] ^= 1 << random.randint(8)
    path.write_bytes(content)


@pytest.fixture(scope="module")
def whole(settings, tmp_path_factory):
    """A run, the flags that made it, and the support and the classifier of `adapt`."""
    root = tmp_path_factory.mktemp("whole")
    settings = settings | {"data": write_vectors(root / "vectors.npz"), "trunk": "none"}
    run(out=root / "run", **settings, checkpoint_every=10)
    write_vectors(root / "new.npz", classes=2, seed=1)
    assert main(flags("adapt", root / "run", support=root / "new.npz", out=root / "c")) == 0
    return root


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_command_gives_the_same_result_or_says_why(whole, tmp_path, capsys, kind):
    folder = shutil.copytree(whole / "run", tmp_path / "run")
    flip(max(folder.glob(kind), key=lambda path: path.stat().st_size), np.random.RandomState(0))

    def succeeds(*command, **settings):
        capsys.readouterr()
        status, printed = main(flags(*command, **settings)), capsys.readouterr().err
        assert status == 0 or (status == 2 and str(folder) in printed), printed
        return status == 0

    if succeeds("report", folder, out=tmp_path / "report"):
        assert report([folder])[0]["mean"] == report([whole / "run"])[0]["mean"]
    if succeeds("adapt", folder, support=whole / "new.npz", out=tmp_path / "c"):
        found, expected = (root / "c/classifier.json" for root in (tmp_path, whole))
        assert found.read_text() == expected.read_text()
    assert succeeds(out=folder, config=whole / "run/config.toml")
    for name in ("run.json", "result.json", "seen.npz", "config.toml"):
        assert (folder / name).read_bytes() == (whole / "run" / name).read_bytes()


def readers(folder):
    folder = RunFolder(folder)
    return {
        "run.json": folder.record,
        "result.json": folder.result,
        "metrics.jsonl": folder.metrics,
        "seen.npz": lambda: folder.seen().tolist(),
    }


@pytest.mark.parametrize("name", readers(""))
def test_no_flip_of_many_goes_unnoticed(whole, tmp_path, caplog, name):
    folder, random = shutil.copytree(whole / "run", tmp_path / "run"), np.random.RandomState(1)
    expected = readers(folder)[name]()
    for _ in range(400):
        shutil.copy(whole / "run" / name, folder)
        flip(folder / name, random)
        caplog.clear()
        try:
            is_noticed = readers(folder)[name]() == expected or name in caplog.text
        except InputError as error:
            is_noticed = name in str(error)
        assert is_noticed, (folder / name).read_bytes()


def test_no_flip_in_a_checkpoint_changes_what_is_restored(whole, tmp_path):
    template, random = np.zeros((3, 6), np.float32), np.random.RandomState(2)
    _, expected = RunFolder(whole / "run").finished("anchors").restore(template)
    folder = shutil.copytree(whole / "run", tmp_path / "run")
    for path in sorted((folder / "encoder/anchors").rglob("*")) * 3:
        if path.is_file() and (content := path.read_bytes()):
            flip(path, random)
            try:
                outcome = (
                    RunFolder(folder).finished("anchors").restore(template)[1] == expected
                ).all()
            except InputError as error:
                outcome = "damaged" in str(error)
            assert outcome, path
            path.write_bytes(content)


@pytest.mark.parametrize("name", ["run.json", "result.json"])
def test_a_folder_without_digests_gives_no_traceback_either(tmp_path, name):
    folder, random = shutil.copytree(OLD_RUN, tmp_path / "run"), np.random.RandomState(3)
    means = set()
    for _ in range(400):
        shutil.copy(OLD_RUN / name, folder)
        flip(folder / name, random)
        try:
            means.add(round(report([folder])[0]["mean"], 4))
        except InputError:
            means.add(None)
    saved = json.loads((OLD_RUN / "result.json").read_text())
    assert means == {None, round(saved["accuracy"]["mean"], 4)}


def test_a_resume_names_the_settings_that_change_its_result(whole, tmp_path, capsys):
    folder = shutil.copytree(whole / "run", tmp_path / "run")
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("test_tasks = 3", "test_tasks = 2"))
    assert main(flags(out=folder, config=config)) == 0
    assert "--test-tasks was 3 and is now 2" in capsys.readouterr().err
