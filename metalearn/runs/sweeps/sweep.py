"""Runs a whole study, and reports on it."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from metalearn.errors import InputError
from metalearn.files import local_path
from metalearn.runs.context import find_devices
from metalearn.runs.plan import ENCODER_STAGES
from metalearn.runs.planning import resolve
from metalearn.runs.recipe import settings_of
from metalearn.runs.reports.comparison import compare
from metalearn.runs.reports.files import check_replaceable, write_report
from metalearn.runs.reports.grouping import cells_of
from metalearn.runs.settings import Config, all_checked
from metalearn.runs.sweeps.study import REPEATS, Point, Study, nested
from metalearn.runs.sweeps.working import SweptRun, Worker

_NAMED = 5
_OF_THE_DATA = ("data", "split", "folds", "image_size")


class SweptStudy(NamedTuple):
    """What `sweep` gives.

    Attributes:
        runs: Each run's `name`, `settings` and `folder`, the candidates that it `tried`, and any
            `failure`.
        rows: What `report` gives for those that finished. Each names any runs that are `missing`.
    """

    runs: list[SweptRun]
    rows: list[dict[str, Any]]


def sweep(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    slurm: bool = False,
) -> SweptStudy:
    """Makes every run of a study and reports on them, as `metalearn sweep` does.

    The same call resumes. A run that fails is logged and left out, and the others go on.

    Args:
        study: A TOML file, or a dict of what one would hold: settings, `grid`, `rows`, `tune`,
            `against` and `slurm`.
        out: The folder for the runs, and for the report's tables and plots.
        slurm: Whether each run is a Slurm job. The call waits for them.

    Returns:
        The `runs`, and the `rows` of the report.

    Raises:
        InputError: For a mistake in the study, before any run.
    """
    points, against, options = Study.of(study)
    check_replaceable(folder := local_path(out).expanduser())
    if slurm:
        from metalearn.runs.sweeps.slurm import executor_for, run_on_slurm

        executor = executor_for(folder, options)
        runs = run_on_slurm(executor, folder, points, _checked_encoders(points))
    else:
        # This comes before a user's code, which may start JAX.
        devices = {x: y for x, y in points[0].settings.items() if x == "devices"}
        find_devices(all_checked(devices).get("devices", Config.devices))
        _checked_encoders(points)
        runs = list(map(Worker(folder), points))
    finished = [run for run in runs if run.failure is None]
    folders, names = [run.folder for run in finished], [run.name for run in finished]
    cells = cells_of(folders, names, against) if finished else []
    rows = compare(cells, "where possible", named=True, against=against)
    if failed := [point.title for point, run in zip(points, runs, strict=True) if run.failure]:
        named = "; ".join(failed[:_NAMED]) + ("; and more" if failed[_NAMED:] else "")
        missing = f"Incomplete: {len(failed)} of {len(runs)} runs failed ({named})."
        rows = [row | {"missing": missing} for row in rows]
    write_report(folder, cells, rows)
    return SweptStudy(runs, rows)


def _checked_encoders(points: Sequence[Point]) -> list[Hashable]:
    """Checks every run's settings, and gives what tells each one's encoder from the others'."""
    configs: dict[str, dict[str, Any]] = {}
    encoders: list[Hashable] = []
    for point in points:
        repeats = {name: point.settings[name] for name in point.settings.keys() & REPEATS}
        for candidate in point.candidates or [{}]:
            settings = {x: y for x, y in (point.settings | candidate).items() if x not in repeats}
            try:
                all_checked(repeats)
                if (name := repr(settings)) not in configs:  # Each reads the data.
                    configs[name] = asdict(resolve(**nested(settings)))
            except InputError as error:
                raise InputError(f"{point.title}: {error}") from error
        seeds = settings.get("encoder_seed", repeats.get("seed")), repeats.get("fold")
        config = configs[name]
        names = [x for stage in ENCODER_STAGES for x in settings_of(stage, config)]
        encoders.append((*seeds, *(config[x] for x in (*_OF_THE_DATA, *names))))
    return encoders
