"""Makes a study's runs as Slurm jobs, and waits for them."""

import logging
import math
import re
import shutil
from collections.abc import Hashable, Sequence
from pathlib import Path

import submitit
from submitit.slurm.slurm import SlurmInfoWatcher

from metalearn.errors import InputError
from metalearn.runs.sweeps.study import Point, Settings
from metalearn.runs.sweeps.working import SweptRun, Worker
from metalearn.text import counted

_DEFAULTS: Settings = {"job_name": "metalearn", "time": 240, "cpus_per_task": 2}
_MOST_IN_AN_ARRAY = 1000
"""Slurm's `MaxArraySize` is 1,001 by default."""
_TIMES = (r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", r"()(\d+):(\d+):(\d+)", r"()()(\d+)(?::(\d+))?")
"""Slurm's spellings, as days, hours, minutes and seconds."""
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE"),
    *("FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"),
)

logger = logging.getLogger(__name__)


class _Job(submitit.helpers.Checkpointable):
    """Slurm queues such a job again when its time runs out, and its run then resumes."""

    def __call__(self, out: Path, point: Point) -> SweptRun:
        return Worker(out)(point)


class _Watcher(SlurmInfoWatcher):
    """Its own takes every state that it doesn't know, such as SUSPENDED, for the job's end."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).startswith(_ENDED)


def executor_for(out: Path, options: Settings) -> submitit.Executor:
    """Raises `InputError` if there is no Slurm here, or if it has no such options."""
    if shutil.which("sbatch") is None:
        raise InputError("There is no sbatch on this machine. Leave out --slurm, to run here.")
    options = _DEFAULTS | {name.replace("-", "_"): value for name, value in options.items()}
    requeues, python = options.pop("max_num_timeout", 3), options.pop("python", None)
    try:
        if type(requeues) is not int or not isinstance(python, str | None):
            raise ValueError("max_num_timeout must be a whole number, and python a command.")
        for name, value in [*options.items(), *options.get("additional_parameters", {}).items()]:
            if name.startswith(("nodes", "ntasks")) and value != 1:
                raise ValueError(f"Each run is one process, so leave out {name}.")
        executor = submitit.SlurmExecutor(out / "slurm", requeues, python=python)
        executor.update_parameters(**options | {"time": _minutes(options["time"])})
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The study's [slurm] is wrong: {' '.join(str(error).split())}") from error
    return executor


def _minutes(time: object) -> int:
    """Slurm takes any of its spellings, but submitit calculates with this when it requeues."""
    for pattern in _TIMES:
        if found := re.fullmatch(pattern, str(time)):
            days, hours, minutes, seconds = map(int, (x or 0 for x in found.groups()))
            return 1440 * days + 60 * hours + minutes + math.ceil(seconds / 60)
    raise ValueError(f'time must be whole minutes, "04:00:00" or "2-12", and not {time}.')


def run_on_slurm(
    executor: submitit.Executor, out: Path, points: Sequence[Point], encoders: Sequence[Hashable]
) -> list[SweptRun]:
    """One run of each of the `encoders` goes first, so that the others find its trunk trained."""
    firsts = {encoders.index(encoder) for encoder in encoders}
    waves = [
        places[start : start + _MOST_IN_AN_ARRAY]
        for places in (sorted(firsts), sorted({*range(len(points))} - firsts))
        for start in range(0, len(places), _MOST_IN_AN_ARRAY)
    ]
    outcomes: dict[int, SweptRun] = {}
    for wave in waves:
        try:
            with executor.batch():
                jobs = {place: executor.submit(_Job(), out, points[place]) for place in wave}
        except submitit.core.utils.FailedJobError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise InputError(f"Slurm refused the jobs ({reason}). Change [slurm].") from error
        logger.info(
            "Waiting for %s. Their logs are in %s.", counted(len(jobs), "job"), out / "slurm"
        )
        try:
            watcher = _Watcher(delay_s=600)
            for job in jobs.values():
                job.watcher = watcher
                watcher.register_job(job.job_id)
            for place, job in jobs.items():
                outcomes[place] = _outcome(job, out, points[place])
        finally:  # Jobs that outlived this command would hold their folders against the next.
            for place in jobs.keys() - outcomes.keys():
                jobs[place].cancel(check=False)
    return [outcomes[place] for place in range(len(points))]


def _outcome(job: submitit.Job[SweptRun], out: Path, point: Point) -> SweptRun:
    try:
        outcome = job.result()
    except submitit.core.utils.UncompletedJobError:
        reason = f"Job {job.job_id} ended as {job.state}. Its log is {job.paths.stderr}."
        return Worker(out).failed(point, reason, [])
    return Worker(out).failed(point, outcome.failure, outcome.tried) if outcome.failure else outcome
