"""What each stage of a run depends on, and so which work of a folder another run may take."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metalearn.errors import InputError, OtherRunError
from metalearn.files import appearing_whole
from metalearn.reading import ReadingOptions
from metalearn.runs import own_code
from metalearn.runs.folder import RunFolder
from metalearn.runs.plan import ALWAYS_READ, ENCODER_STAGES, Plan
from metalearn.runs.records import RunRecord
from metalearn.runs.settings import FIELDS, FOLLOWS, Config, flag, names_in, schema
from metalearn.training.hosts import largest_on_any_host, on_first_host
from metalearn.training.progress import note


def _but(names: Iterable[str], *others: str) -> tuple[str, ...]:
    return tuple(name for name in names if name not in others)


_OF_THE_TASKS = ("task_column", "target_column", "group_column", "order_column")
_OF_READING = ("data", "split", "legacy", *names_in(ReadingOptions))
LOCAL_SETTINGS = (*_but(_OF_READING, *_OF_THE_TASKS), *names_in(schema.Machine))
"""These may differ between two commands that give the same result."""

_HOW_IT_IS_LEARNED = ("adapt_trunk", "train_backbone", "backbone_blocks")
_OF_THE_TRUNK = _but(names_in(schema.Trunk, schema.Pretraining), *_HOW_IT_IS_LEARNED)
_OF_THE_METRIC = (*names_in(schema.Metric), "train_ways", "train_shots")
_OF_THE_AUTOENCODER = ("autoencoder_epochs", "autoencoder_batch", "autoencoder_lr")
_OF_THE_ANCHORS = _but(names_in(schema.Coding), *_OF_THE_AUTOENCODER)
_OF_VALIDATION = (
    *("ways", "shots", "queries", "validation_tasks", "transductive", "test_inner_steps"),
    *names_in(schema.Adaptation),
)
_OF_META_TRAINING = _but(
    (
        *("order_column", "metric", *_HOW_IT_IS_LEARNED),
        *names_in(schema.Main, schema.MetaTraining, schema.Learning, schema.PacBayes),
        *names_in(schema.Pacoh, schema.Centring, schema.InnerLoop, schema.Noise),
    ),
    *("steps", "validation_tasks", "test_inner_steps", "scratch_prior"),
)


def settings_of(stage: str, settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The settings that a stage depends on, with those of the stages that it reads."""
    if stage == "trunk":
        # Each method scales a trained backbone's features in its own way.
        scaling = ["method"] if settings["train_backbone"] else []
        return (*_OF_THE_TRUNK, "rotate_classes", "train_backbone", *scaling)
    if stage == "metric":
        return (
            *settings_of("trunk", settings),
            *(_OF_THE_METRIC if settings["metric"] else ["metric"]),
        )
    if stage == "autoencoder":
        return (*_OF_THE_AUTOENCODER, "encoder_seed", "rotate_classes")
    if stage == "anchors":
        embedder = "metric" if settings["embedding"] == "trunk" else "autoencoder"
        return (*settings_of(embedder, settings), *_OF_THE_ANCHORS)
    if stage == "meta":
        return (*_OF_META_TRAINING, *(_OF_VALIDATION if settings["validate_every"] else ()))
    return tuple(FIELDS) if stage == "result" else ()


def recipe(record: RunRecord, stage: str) -> dict[str, Any]:
    """All that decides what a stage makes: two runs with one recipe make the same thing.

    The stage may also be `data`, for what every stage reads, or `result`, for the whole run.
    """
    # A setting that is newer than the run had its default there.
    settings, data = asdict(Config()) | record.settings, record.data
    names = settings_of(stage, settings)
    if stage == "meta" and "method" in record.own:  # It may train with any that it reads.
        names += _but(FIELDS, *ALWAYS_READ, "steps", "validation_tasks")
    found = {name: settings[name] for name in names}
    for role in found.keys() & record.own:  # It is known under whatever name it is given.
        found[role] = f"your own {record.own[role]['']}"
        found |= {f"the {role}'s `{path}`": x for path, x in record.own[role].items() if path}
    if record.backbone and "trunk" in found:
        found["trunk"] = f"a backbone with digest {record.backbone.digest[:12]}"

    found["the inputs' shape"] = list(data.inputs.shape)
    if data.digest:
        found["the data's digest"] = data.digest[:12]
    found["training classes or tasks"] = frozenset(data.members["train"])
    found["tasks for the encoder to learn from"] = frozenset(data.encoder_tasks or ())
    if found.get("metric") or found.get("validate_every"):
        found["validation classes or tasks"] = frozenset(data.members["val"])
    if stage == "result":
        found |= {"the split": data.members, "the release": record.version}
    return found


def changes(
    now: RunRecord, before: RunRecord, *stages: str, unread: Iterable[str] = ()
) -> dict[str, str]:
    """Each entry in which these stages' recipes differ, and that in words."""
    wanted, found = (
        {key: x for stage in stages for key, x in recipe(record, stage).items()}
        for record in (now, before)
    )
    keys = _but(own_code.differing(wanted, found), *unread)
    # A program also changes with the settings, and with the object's fields.
    causes = [key for key in keys if f"`{own_code.PROGRAM}" not in key]
    return {key: _in_words(key, wanted[key], found[key]) for key in causes or keys[:1]}


def _in_words(key: str, now: Any, before: Any) -> str:
    if isinstance(now, frozenset):
        return f"the split has other {key}, such as {min(now ^ before)!r}"
    owner, is_program, _ = key.partition(f"`{own_code.PROGRAM}")
    if is_program:
        return f"{owner}code, or a value that it reads, has changed"
    subject = flag(key) if key in FIELDS else key
    if key in FOLLOWS:
        subject += f" (which follows {flag(FOLLOWS[key])})"
    return f"{subject} was {before} and is now {now}"


def check_resume(folder: RunFolder, plan: Plan, record: RunRecord) -> None:
    """Refuses a folder whose run was trained on other data, with other settings, or for longer."""
    if (earlier := folder.record()) is None:
        return
    if earlier.trained_on:
        raise InputError(f"{folder.path} holds another run's scores. Give another --out.")
    unread = FIELDS.keys() - plan.settings_read
    if not (plan.method.reads_queries or plan.validates or "method" in plan.own):
        unread.add("transductive")
    found = changes(record, earlier, *plan.stages, unread=unread)
    in_all = changes(record, earlier, "result")
    # Another method would replace the folder's result, even if it trains nothing.
    found |= {key: in_all[key] for key in in_all if "method" in key}
    if other_data := changes(record, earlier, "data"):  # A flag of reading may be why.
        found |= {name: in_all[name] for name in _OF_READING if name in in_all}
    reasons = [in_all["method"]] if "method" in in_all else list(found.values())
    saved = (step for stage in ("meta", "best") for step in folder.checkpoints(stage).steps())
    if (done := max(saved, default=0)) > plan.config.steps:
        reasons.append(f"--steps is {plan.config.steps}, but {done} are done")
    if not reasons:
        return
    advice = "For a new run, give another --out"
    if other_data and record.data.members["train"]:
        advice = f"{_to_score(folder)} {advice}"
    elif not changes(record, earlier, "trunk"):
        advice += f", and --reuse {folder.path} to share its stages"
    raise OtherRunError(
        f"{folder.path} holds a run that differs from this one: {'; '.join(reasons)}. To resume "
        f"it, change that back. {advice}."
    )


def stages_to_reuse(other: RunFolder, plan: Plan, record: RunRecord) -> dict[str, RunFolder]:
    """`--reuse`'s folder, for each stage that it has. It says why it lacks the others."""
    if (theirs := other.record()) is None:
        raise InputError(f"--reuse needs a run folder, and {other.path} isn't one.")
    obstacles = {x: _obstacle(other, record, x) for x in plan.stages if x in ENCODER_STAGES}
    reasons = [f"{stage}: {reason}" for stage, reason in obstacles.items() if reason]
    if all(obstacles.values()):
        advice = "Match its settings, or leave out --reuse."
        if changes(record, theirs, "data"):
            advice = f"{_to_score(other)} To train on this data, leave out --reuse."
        raise InputError(f"No stage of {other.path} can be reused ({'; '.join(reasons)}). {advice}")
    for reason in reasons:
        note(f"Not reused, {reason}.")
    return {stage: other for stage, reason in obstacles.items() if not reason}


def stages_to_share(
    study: Sequence[RunFolder], plan: Plan, record: RunRecord
) -> dict[str, RunFolder]:
    """For each stage of the encoder, the first run of a study that made it as this run would."""
    found = {}
    for stage in (stage for stage in plan.stages if stage in ENCODER_STAGES):
        for other in study:
            with suppress(InputError):
                if not _obstacle(other, record, stage):
                    found[stage] = other
                    break
    return found


def same_result(folder: RunFolder, record: RunRecord) -> dict[str, Any] | None:
    """The folder's result, if it is of these very settings, data and code."""
    with suppress(InputError):
        if recipe(folder.required_record(), "result") == recipe(record, "result"):
            return folder.result()
    return None


def copy_same_training(
    folder: RunFolder, study: Sequence[RunFolder], plan: Plan, record: RunRecord
) -> None:
    """Starts a new folder as a copy of the furthest run of a study that it could resume, if any."""
    steps: dict[Path, int] = {}
    for other in study if plan.method.meta_trains and not folder.path.exists() else ():
        with suppress(InputError):
            check_resume(other, plan, record)
            steps[other.path] = other.required_record().settings["steps"]
    if not steps:
        return
    with appearing_whole(folder.path) as copy:
        results = shutil.ignore_patterns("result.json", "*.png", "*.html", ".lock", "*.partial")
        shutil.copytree(furthest := max(steps, key=steps.__getitem__), copy, ignore=results)
    note(f"meta: reused from {furthest}")


def check_peers(record: RunRecord) -> None:
    """Refuses processes of one run that were given other settings or data than the first."""
    first = RunRecord.from_json(on_first_host(record.to_json)())
    found = changes(record, first, "result", unread=("data", "split"))
    names = ["their data or their code", *map(flag, FIELDS)]  # They can share only a number.
    numbers = (names.index(flag(key)) + 1 if key in FIELDS else 1 for key in found)
    if number := largest_on_any_host(max(numbers, default=0)):
        raise InputError(f"The processes differ in {names[number - 1]}. Give all the same.")


def _obstacle(other: RunFolder, record: RunRecord, stage: str) -> str:
    """Why another run's stage can't stand in for this one's, or else nothing."""
    if not other.finished(stage).steps():
        return "it has not finished that stage"
    return ", ".join(changes(record, other.required_record(), stage).values())


def _to_score(folder: RunFolder) -> str:
    return f"To score it on other data, use `metalearn score {folder.path} --data DATA --out NEW`."
