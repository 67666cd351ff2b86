"""The machines and file systems of clusters, imitated."""

import errno
import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from metalearn import InputError, platforms
from metalearn.data import memory
from metalearn.runs import run
from metalearn.runs.context import announce_platform
from metalearn.runs.folder import RunFolder
from metalearn.training import Checkpoints
from tests.helpers import refusal


def fail_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_run_prints_and_records_its_platform_and_goes_on_from_another(
    finished, settings, capsys, caplog, monkeypatch
):
    monkeypatch.setattr(platforms, "_cpu_model", lambda: "Another")
    result = run(out=finished, **settings | {"devices": 1})
    assert result["platform"] == {"name": "cpu", "model": "Another", "devices": 1, "processes": 1}
    printed = capsys.readouterr().err
    assert "Platform: CPU (Another), 1 device." in caplog.messages
    assert "test: at 3 of 3" in printed


def test_an_accelerator_is_named_by_its_kind(caplog):
    announce_platform(
        [SimpleNamespace(platform="tpu", device_kind="v4", process_index=i // 4) for i in range(8)]
    )
    assert caplog.messages == ["Platform: TPU (v4), 8 devices in 2 processes."]


@pytest.mark.parametrize(
    ("has_gpu", "asked", "backend", "warns"),
    [
        (True, None, "cpu", True),
        (True, "cpu", "cpu", False),
        (True, None, "gpu", False),
        (False, None, "cpu", False),
    ],
)
def test_a_gpu_that_is_left_idle_is_pointed_out(
    tmp_path, monkeypatch, caplog, has_gpu, asked, backend, warns
):
    config = SimpleNamespace(values={"jax_platforms": asked})
    imitation = SimpleNamespace(config=config, default_backend=lambda: backend)
    monkeypatch.setattr(platforms, "jax", imitation)
    monkeypatch.setattr(platforms, "_GPU_FILES", [tmp_path if has_gpu else tmp_path / "absent"])
    announce_platform(jax.devices())
    assert ("has a GPU, but JAX can't use it" in caplog.text) == warns


def test_the_address_of_a_bucket_is_not_taken_for_a_folder(
    original, settings, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for command, given in [
        (["run"], settings),
        (["score", original], {"data": settings["data"]}),
        (["adapt", original], {"support": settings["data"]}),
        (["embed"], {"data": settings["data"], "trunk": f"hf:{tmp_path}"}),
        (["report", original], {}),
    ]:
        assert "is an address" in refusal(capsys, *command, out="gs://bucket/a.npz", **given)
    with pytest.raises(InputError, match="is an address"):
        Checkpoints(Path("s3://bucket"))
    assert not os.listdir()


def test_a_mount_that_cannot_rename_folders_is_refused(settings, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Path, "rename", fail_with(errno.EMFILE))
    assert "needs to rename folders" in refusal(capsys, out=tmp_path, **settings)
    assert set(os.listdir(tmp_path)) <= {".lock"}


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_a_dead_job_keeps_no_run_out(tmp_path, monkeypatch, caplog, number):
    monkeypatch.setattr(fcntl, "flock", fail_with(number))
    (tmp_path / ".lock").write_text("12345\nanother-node\n")
    (folder := RunFolder(tmp_path)).check_available()
    with folder.locked():
        assert caplog.text.count("can't be locked") == 1


@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("0::/slurm/job_7/step_0/task_0", "slurm/job_7/memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/", "memory.max"),
    ],
)
def test_the_memory_limit_is_that_of_the_jobs_own_cgroup(tmp_path, monkeypatch, own, limited):
    files = {"own": own, "slurm/memory.max": "max", "other/memory.max": "1", limited: "5000\n"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.machine_memory() == 5000
