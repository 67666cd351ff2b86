"""What a study asks of Slurm, through submitit, with scripts in the place of Slurm's commands."""

import datetime
import os
import pickle
import re
from itertools import count
from types import SimpleNamespace

import pytest

from metalearn import InputError
from metalearn.runs.sweeps import slurm
from metalearn.runs.sweeps.study import Study
from metalearn.runs.sweeps.working import SweptRun


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    """`sbatch` keeps each script, and `sacct` prints the file `states`."""
    (folder := tmp_path / "bin").mkdir()
    scripts = {"srun": "", "scancel": "", "sacct": "cat states"}
    scripts["sbatch"] = 'echo >> count; n=$(wc -l < count); cp "$1" $n.sh; echo Submitted job $n'
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (folder / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        *{90: 90, "90": 90, "10:30": 11, "04:00:00": 240, datetime.time(4): 240}.items(),
        *{"2-12": 3600, "1-0:30": 1470, "1-01:01:01": 1502}.items(),
    ],
)
def test_a_job_has_its_time_in_minutes_and_its_own_python(time, minutes, tmp_path):
    options = {"time": time, "max-num-timeout": 20, "python": "singularity exec x python"}
    job = slurm.executor_for(tmp_path, options).submit(print)
    assert (job.submission()._timeout_min, job.submission()._timeout_countdown) == (minutes, 20)
    assert f"--time={minutes}\n" in (script := (tmp_path / "1.sh").read_text())
    assert "singularity exec x python -u -m submitit" in script


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": "4h"}, "whole minutes"),
        ({"ntasks_per_node": 2}, "leave out ntasks_per_node"),
        ({"nodes": 2}, "leave out nodes"),
        ({"additional_parameters": {"ntasks": 4}}, "leave out ntasks"),
        ({"max_num_timeout": "many"}, "a whole number"),
        ({"colour": "red"}, "Unavailable parameter"),
    ],
)
def test_options_that_would_fail_later_are_refused(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        slurm.executor_for(tmp_path, options)


def test_no_array_is_larger_than_slurm_allows(tmp_path, monkeypatch):
    points = Study.of({"grid": {"seed": range(1004)}}).points
    monkeypatch.setattr(slurm, "_outcome", lambda job, out, point: point)
    assert (
        slurm.run_on_slurm(slurm.executor_for(tmp_path, {}), tmp_path, points, [0] * 1004) == points
    )
    scripts = [path.read_text() for path in sorted(tmp_path.glob("*.sh"))]
    assert [re.findall(r"--array=0-(\d+)", x) for x in scripts] == [[], ["999"], ["2"]]


@pytest.mark.parametrize("last", ["COMPLETED", "CANCELLED by 0"])
def test_a_suspended_job_is_waited_for(last, tmp_path, monkeypatch):
    states, done = ["CONFIGURING", "SUSPENDED", "RUNNING", last], SweptRun("a", {}, tmp_path, [])

    def wait(seconds=0):
        (tmp_path / "states").write_text(f"JobID|State|NodeList\n1|{states.pop(0)}|node\n")
        if not states and last == "COMPLETED":
            (tmp_path / "slurm/1_0_result.pkl").write_bytes(pickle.dumps(("success", done)))

    wait()
    monkeypatch.setattr(
        "submitit.core.core._time", SimpleNamespace(sleep=wait, time=count(0, 999).__next__)
    )
    (found,) = slurm.run_on_slurm(
        slurm.executor_for(tmp_path, {}), tmp_path, Study.of({}).points, [0]
    )
    assert not states
    assert found == done if last == "COMPLETED" else "ended as CANCELLED" in found.failure
