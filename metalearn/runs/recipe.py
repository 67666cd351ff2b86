"""Whether what a folder holds is what this run would have made, and if not, why."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metalearn.errors import InputError, OtherRunError
from metalearn.files import appearing_whole
from metalearn.runs import own_code
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import ENCODER_STAGES, LOCAL_SETTINGS, Plan
from metalearn.runs.records import DataRecord, RunRecord
from metalearn.runs.settings import FIELDS, Config, flag, names_in, schema
from metalearn.training.progress import note


def check_resume(folder: RunFolder, plan: Plan, data: DataRecord) -> None:
    """Refuses a folder whose run was trained on other data, with other settings, or for longer."""
    if (record := folder.record()) is None:
        return
    if record.trained_on:
        raise InputError(f"{folder.path} holds another run's scores. Give another --out.")
    other_data = data.differences(record.data)
    # A flag that says how the data is read may be why it differs.
    changes = other_data + _changed(names_in(schema.Reading) if other_data else (), plan, record)
    changes += [change for stage in plan.stages for change in _changes(stage, plan, record)]
    if plan.tunes and data.members["val"] != record.data.members["val"]:
        changes.append(f"the split has other validation {data.members_called}")
    changes = _code_changes("method", plan, record) or changes
    saved = (step for stage in ("meta", "best") for step in folder.checkpoints(stage).steps())
    if (done := max(saved, default=0)) > plan.config.steps:
        changes.append(f"--steps is {plan.config.steps}, but {done} are done")
    if not changes:
        return
    advice = "For a new run, give another --out"
    if other_data and data.members["train"]:
        advice = f"{_to_score(folder)} {advice}"
    elif not (other_data or _changes("trunk", plan, record)):
        advice += f", and --reuse {folder.path} to share its stages"
    raise OtherRunError(
        f"{folder.path} holds a run that differs from this one: "
        f"{'; '.join(dict.fromkeys(changes))}. To resume it, change that back. {advice}."
    )


def reusable_stages(source: RunFolder, plan: Plan, data: DataRecord) -> tuple[list[str], list[str]]:
    """The stages that `source` has finished as this run would, and why it lacks the others."""
    if (record := source.record()) is None:
        raise InputError(f"--reuse needs a run folder, and {source.path} isn't one.")
    other_data = data.differences(record.data)
    has_other_metric = plan.config.metric and data.members["val"] != record.data.members["val"]
    reusable, reasons = [], []
    for stage in (stage for stage in plan.stages if stage in ENCODER_STAGES):
        if not source.finished(stage).steps():
            reasons.append(f"{stage}: it has not finished that stage")
        elif changes := other_data or _changes(stage, plan, record):
            reasons.append(f"{stage}: {', '.join(changes)}")
        elif has_other_metric and stage in {"metric", "anchors"}:
            reasons.append(f"{stage}: the split has other validation classes")
        else:
            reusable.append(stage)
    if not reusable:
        advice = "Match its settings, or leave out --reuse."
        if other_data:
            advice = f"{_to_score(source)} To train on this data, leave out --reuse."
        raise InputError(
            f"No stage of {source.path} can be reused ({'; '.join(reasons)}). {advice}"
        )
    return reusable, reasons


def scoring_changes(plan: Plan, earlier: RunRecord | None) -> list[str]:
    """In words, the settings that a resumed run's result may change by."""
    wanted = asdict(plan.config)
    return [
        f"{flag(name)} was {value} and is now {wanted[name]}"
        for name, value in (earlier.settings if earlier else {}).items()
        if name in plan.settings_read - {*LOCAL_SETTINGS, "method", "trunk"}
        and value != wanted[name]
    ]


def _to_score(folder: RunFolder) -> str:
    return f"To score it on other data, use `metalearn score {folder.path} --data DATA --out NEW`."


def _changes(stage: str, plan: Plan, record: RunRecord) -> list[str]:
    names = plan.settings_of(stage)
    changes = _code_changes("trunk", plan, record) if "trunk" in names else []
    return changes + _changed((x for x in names if x not in {"method", "trunk"}), plan, record)


def _changed(names: Iterable[str], plan: Plan, record: RunRecord) -> list[str]:
    # A setting that is newer than the other run had its default there.
    wanted, found, changes = asdict(plan.config), asdict(Config()) | record.settings, []
    for name in names:
        leader = FIELDS[name].metadata["follows"]
        subject = f"{flag(name)} (which follows {flag(leader)})" if leader else flag(name)
        if found[name] != wanted[name]:
            changes.append(f"{subject} was {found[name]} and is now {wanted[name]}")
    return changes


def _code_changes(role: str, plan: Plan, record: RunRecord) -> list[str]:
    """A user's own method or trunk is known by its fields, under whatever name it is given."""
    if role == "trunk" and (saved := record.backbone) and (wanted_now := plan.inputs.record()):
        is_same = wanted_now.digest == saved.digest
        return [] if is_same else [f"the backbone was {saved.name}, with other weights"]
    now, before = plan.own.get(role), record.own.get(role)
    if now and before:
        return own_code.changes(role, now, before)
    was, wanted = record.settings.get(role), getattr(plan.config, role)
    return [f"{flag(role)} was {was} and is now {wanted}"] if now or before or was != wanted else []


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
