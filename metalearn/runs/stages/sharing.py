"""What one run of a study needn't do, because it or another has done that already."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from metalearn.errors import InputError
from metalearn.files import appearing_whole
from metalearn.runs.records import DataRecord
from metalearn.runs.stages.plan import ENCODER_STAGES, Plan
from metalearn.runs.stages.resuming import check_resume, reusable_stages
from metalearn.runs.store.folder import RunFolder
from metalearn.training.progress import note


def same_result(folder: RunFolder, plan: Plan, data: DataRecord) -> dict[str, Any] | None:
    """The folder's result, if it is of these very settings, data and code."""
    with suppress(InputError):
        if folder.required_record().to_json() == plan.record(data).to_json():
            return folder.result()
    return None


def copy_same_training(
    folder: RunFolder, others: Sequence[RunFolder], plan: Plan, data: DataRecord
) -> None:
    """Starts a new folder as a copy of the furthest other that this run could resume, if any."""
    steps: dict[Path, int] = {}
    for other in others if plan.method.meta_trains and not folder.path.exists() else ():
        with suppress(InputError):
            check_resume(other, plan, data)
            steps[other.path] = other.required_record().settings["steps"]
    if not steps:
        return
    with appearing_whole(folder.path) as copy:
        results = shutil.ignore_patterns("result.json", "*.png", "*.html", ".lock", "*.partial")
        shutil.copytree(furthest := max(steps, key=steps.__getitem__), copy, ignore=results)
    note(f"meta: reused from {furthest}")


def shared_stages(
    others: Sequence[RunFolder], plan: Plan, data: DataRecord
) -> dict[str, RunFolder]:
    """For each stage of the encoder, the first of the others that has made it as this run would."""
    found: dict[str, RunFolder] = {}
    for other in others:
        with suppress(InputError):
            found = dict.fromkeys(reusable_stages(other, plan, data)[0], other) | found
        if found.keys() == {*plan.stages} & {*ENCODER_STAGES}:
            break
    return found
