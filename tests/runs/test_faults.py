"""What each fault says, what it leaves on disk, and that the run then ends as an unbroken one."""

import errno
import resource
import signal
from contextlib import contextmanager

import pytest

from metalearn.cli import main
from metalearn.runs import run
from metalearn.runs.folder import RunFolder
from metalearn.training import Checkpoints
from tests.helpers import contents, fingerprint, flags, write_vectors


@pytest.fixture(scope="module")
def settings(settings, tmp_path_factory):
    data = write_vectors(tmp_path_factory.mktemp("vectors") / "vectors.npz")
    return settings | {"data": data, "trunk": "none", "steps": 30, "chunk_size": 1}


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    run(out=(folder := tmp_path_factory.mktemp("unbroken")), **settings)
    return fingerprint(folder)


def damage(step, change):
    """Changes the files that hold arrays."""
    files = [path for path in (step / "state").rglob("d/*") if path.is_file()]
    for path in files:
        path.write_bytes(change(path.read_bytes()))


def truncated(content):
    return content[: len(content) // 2]


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.slow
@pytest.mark.parametrize("change", [truncated, flipped])
def test_damaged_checkpoints_are_set_aside_and_made_again(
    settings, unbroken, tmp_path, capsys, change
):
    run(out=tmp_path, **settings, checkpoint_every=20)
    damage(tmp_path / "checkpoints/meta/30", change)
    damage(tmp_path / "encoder/anchors/0", change)
    capsys.readouterr()
    assert main(flags(out=tmp_path, **settings)) == 0
    printed = capsys.readouterr().err
    assert "meta/30 is damaged. Using step 20." in printed
    assert "anchors is damaged, and will be made again." in printed
    assert (tmp_path / "checkpoints/meta/30.damaged").is_dir()
    assert fingerprint(tmp_path) == unbroken


@contextmanager
def no_room():
    """Makes the system itself fail every write past 200 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_keeps_the_last_good_checkpoint(
    settings, unbroken, tmp_path, capsys, monkeypatch
):
    save = Checkpoints.save

    def save_until_full(self, step, state):
        if step < 20:
            return save(self, step, state)
        with no_room():
            return save(self, step, state)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_until_full)
        assert main(flags(out=tmp_path, **settings, checkpoint_every=10)) == 1
    assert "meta/20: File too large. What was saved before is whole." in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "checkpoints/meta").iterdir()] == ["10"]
    run(out=tmp_path, **settings)
    assert fingerprint(tmp_path) == unbroken


def test_a_full_disk_leaves_a_file_as_it_was(tmp_path):
    (folder := RunFolder(tmp_path)).write("result.json", b"old")
    with pytest.raises(OSError, match=r"result\.json") as raised, no_room():
        folder.write("result.json", bytes(999))
    assert raised.value.errno == errno.EFBIG
    assert contents(tmp_path) == {tmp_path / "result.json": b"old"}


@pytest.mark.parametrize(
    ("number", "word"), [(signal.SIGTERM, "Terminated"), (signal.SIGINT, "Interrupted")]
)
def test_a_signal_saves_and_exits(settings, unbroken, tmp_path, capsys, monkeypatch, number, word):
    log = RunFolder.log

    def log_and_signal(self, entries):
        signal.raise_signal(number)
        log(self, entries)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", log_and_signal)
        assert main(flags(out=tmp_path, **settings)) == 128 + number
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert f"{word}. The same command resumes the run." in capsys.readouterr().err
    assert RunFolder(tmp_path).checkpoints("meta").steps() == [10]
    run(out=tmp_path, **settings)
    assert fingerprint(tmp_path) == unbroken


def test_a_diverging_run_names_the_step_and_keeps_what_was_good(settings, tmp_path, capsys):
    diverging = settings | {"optimizer": "sgd", "head_lr": 1e4, "checkpoint_every": 1}
    assert main(flags(out=tmp_path, **diverging)) == 1
    last = RunFolder(tmp_path).checkpoints("meta").steps()[-1]
    assert f"The meta stage diverged. Step {last + 1} gave" in capsys.readouterr().err
    assert not (tmp_path / "result.json").exists()
    before = contents(tmp_path)
    assert main(flags(out=tmp_path, **diverging)) == 1
    assert contents(tmp_path) == before
