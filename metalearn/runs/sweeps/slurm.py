"""Makes a study's runs as Slurm jobs, and waits for them."""

import logging
import shutil
from collections.abc import Hashable, Sequence
from pathlib import Path

import submitit

from metalearn.errors import InputError
from metalearn.runs.sweeps.study import Point, Settings
from metalearn.runs.sweeps.working import SweptRun, Worker
from metalearn.text import counted

_DEFAULTS = {"job_name": "metalearn", "time": 240, "cpus_per_task": 2}

logger = logging.getLogger(__name__)


class _Job(submitit.helpers.Checkpointable):
    """Slurm queues such a job again when its time runs out, and its run then resumes."""

    def __call__(self, out: Path, point: Point) -> SweptRun:
        return Worker(out)(point)


def executor_for(out: Path, options: Settings) -> submitit.Executor:
    """Raises `InputError` if there is no Slurm here, or if it has no such options."""
    if shutil.which("sbatch") is None:
        raise InputError("There is no sbatch on this machine. Leave out --slurm, to run here.")
    executor = submitit.SlurmExecutor(out / "slurm")
    try:
        executor.update_parameters(**_DEFAULTS | {x.replace("-", "_"): options[x] for x in options})
    except ValueError as error:
        raise InputError(f"The study's [slurm] is wrong: {' '.join(str(error).split())}") from error
    return executor


def run_on_slurm(
    executor: submitit.Executor, out: Path, points: Sequence[Point], encoders: Sequence[Hashable]
) -> list[SweptRun]:
    """One run of each of the `encoders` goes first, so that the others find its trunk trained."""
    firsts = {encoders.index(encoder) for encoder in encoders}
    outcomes: dict[int, SweptRun] = {}
    for wave in filter(None, (sorted(firsts), sorted({*range(len(points))} - firsts))):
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
