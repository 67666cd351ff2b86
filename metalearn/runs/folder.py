"""The run folder. A kill at any moment leaves it in a state that can be resumed."""

import errno
import io
import json
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import tomli_w
from msgspec import Struct

from metalearn.errors import DamagedError, InputError
from metalearn.files import READ_ERRORS, append, check_renames, is_leftover, local_path, write_whole
from metalearn.migrations import runs as migrations
from metalearn.records import json_bytes, sealed, typed
from metalearn.runs.records import RunRecord
from metalearn.runs.settings.judging import problem_type
from metalearn.tasks import PyTree
from metalearn.training import Checkpoints
from metalearn.training.hosts import has_peers, largest_on_any_host, on_first_host

POOLS = "forecast.npz"

_LOCK = ".lock"
_RECORD = "run.json"
_SPARE = ".run.json.spare"
_RESULT = "result.json"
_SEEN = "seen.npz"
_SECONDS_BETWEEN_EVENTS = 5
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


logger = logging.getLogger(__name__)


class _Scores(Struct):
    mean: float
    per_task: list[float]


class _Certificates(_Scores):
    delta: float
    vacuous_tasks: int


class _Result(Struct):
    """The entries of a result that are read again, and that must therefore agree."""

    method: str
    first_task: str
    settings: dict[str, Any]
    data: dict[str, Any]
    accuracy: _Scores | None = None
    prior_accuracy: _Scores | None = None
    mse: _Scores | None = None
    certificate: _Certificates | None = None

    def is_of(self, record: RunRecord) -> bool:
        scores = self.accuracy, self.prior_accuracy, self.mse, self.certificate
        return (
            getattr(self, problem_type(record.settings).measure) is not None
            and self.method == record.settings.get("method")
            and self.settings.items() <= record.settings.items()
            and self.data == record.data.to_json()
            and all(np.isclose(np.mean(x.per_task), x.mean) for x in scores if x)
        )


class RunFolder:
    """Reads and writes the files of one run. With several processes, the first does so for all."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path).expanduser()
        self._metrics = self.path / "metrics.jsonl"
        self._warnings: set[str] = set()
        self._tensorboard: Any = None

    def record(self) -> RunRecord | None:
        """The run's data and settings, or None if no run has begun here."""
        content = self._record_content()
        return None if content is None else RunRecord.from_json(content)

    @on_first_host
    def _record_content(self) -> dict[str, Any] | None:
        path, spare = self.path / _RECORD, self.path / _SPARE
        if not (os.path.isfile(path) or os.path.isfile(spare)):
            return None
        record = _whole_record(path)
        if record is None and (record := _whole_record(spare)):
            self._warn_once(f"{path} is damaged or missing. Using its spare copy.")
        if record is None:
            raise InputError(
                f"{path} is damaged, or is not a run's record. Restore it, or use another folder."
            )
        return record

    def required_record(self) -> RunRecord:
        """The record of a folder that must hold a run."""
        if (record := self.record()) is None:
            raise InputError(f"{self.path} is not a run folder. Make one with `metalearn run`.")
        return record

    def result(self) -> dict[str, Any]:
        """The content of `result.json`, if it is of the run's last command."""
        record = self.required_record()
        path, remedy = self.path / _RESULT, "Give the run's command again."
        unfinished = InputError(
            f"The run in {self.path} is unfinished, or its {_RESULT} is damaged. {remedy}"
        )
        if not os.path.isfile(path):
            raise unfinished
        try:
            result = migrations.read_run_file(path)
        except DamagedError as error:
            raise InputError(f"{error} {remedy}") from error
        with suppress(DamagedError):
            if typed(result, _Result, path).is_of(record):
                return result
        raise unfinished

    def write_result(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Marks the run as finished, and returns what the file holds."""
        self.write(_RESULT, json_bytes(content := sealed(result)))
        return content

    def check_available(self) -> None:
        """Refuses a folder that is in use or holds other files, and creates nothing."""
        self._check_free()
        if has_peers() and self.record() is None:
            holds_it = os.path.isfile(self.path / _RECORD)
            if holder := largest_on_any_host(jax.process_index() if holds_it else 0):
                raise InputError(
                    f"The run in {self.path} is on the machine of process {holder}, but process 0 "
                    "reads and writes it. Move it to a folder that all the machines share."
                )

    @on_first_host
    def _check_free(self) -> None:
        if os.path.exists(self.path / _LOCK):
            with self.locked():
                return
        if os.path.isdir(self.path):
            self._check_ours()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps other runs out of it."""
        with ExitStack() as held:
            self._lock(held)
            held.callback(self._close_tensorboard)
            yield

    @on_first_host
    def _lock(self, held: ExitStack) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._check_ours()
            self._hold_lock(held)
            check_renames(self.path)
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Stop it, or give another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Can't write to {self.path}: {error.strerror}. Give another --out."
            ) from error

    def _hold_lock(self, held: ExitStack) -> None:
        # A soft lock is a file, which a killed job leaves behind and no other machine may remove.
        lock = filelock.FileLock(self.path / _LOCK, fallback_to_soft=False)
        try:
            held.enter_context(lock.acquire(blocking=False))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            self._warn_once(f"{self.path} can't be locked here. Start one run at a time in it.")

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            logger.warning("%s", message)
            self._warnings.add(message)

    @on_first_host
    def begin(self, record: RunRecord) -> None:
        """Records what is being run or scored."""
        (self.path / POOLS).unlink(missing_ok=True)  # It is of the last record's split and encoder.
        content = sealed({"format": migrations.RUN_FORMAT, **record.to_json()})
        for name in (_RECORD, _SPARE):
            self.write(name, json_bytes(content))

    @on_first_host
    def begin_training(self, settings: Mapping[str, Any], seen: np.ndarray) -> None:
        """Writes `config.toml`, a copy to read, edit or pass to --config, and the `seen` inputs."""
        self.write("config.toml", tomli_w.dumps(settings).encode())
        np.savez(buffer := io.BytesIO(), fingerprints=np.unique(seen))
        self.write(_SEEN, buffer.getvalue())
        self._metrics.touch()
        if settings["tensorboard"]:
            self._restart_tensorboard()

    def seen(self) -> np.ndarray:
        """The fingerprints of the training classes' inputs."""
        try:
            return self.arrays(_SEEN)["fingerprints"]
        except (KeyError, *READ_ERRORS) as error:
            raise InputError(
                f"{self.path / _SEEN} is missing or damaged. Give the run's command again."
            ) from error

    def arrays(self, name: str) -> dict[str, Any]:
        """Those of an `.npz`. Unlike np.load, this reads each to its end, where its checksum is."""
        with zipfile.ZipFile(self.path / name) as archive:
            return {
                member.removesuffix(".npy"): np.load(
                    io.BytesIO(archive.read(member)), allow_pickle=False
                )
                for member in archive.namelist()
            }

    def checkpoints(self, stage: str) -> Checkpoints:
        """A stage's progress."""
        return Checkpoints(self.path / "checkpoints" / stage)

    @on_first_host
    def drop_scores(self, stage: str, *, keep: str) -> None:
        """Removes a stage's scores that were made with other settings."""
        for path in (self.path / "checkpoints").glob(f"{stage}-*"):
            if path.name != keep:
                shutil.rmtree(path)

    def finished(self, stage: str) -> Checkpoints:
        """The frozen map that a stage ended with, saved as step 0."""
        return Checkpoints(self.path / "encoder" / stage)

    @on_first_host
    def metrics(self) -> list[dict[str, Any]]:
        return [entry for _, entry in self._whole_lines()]

    @on_first_host
    def log(self, entries: Sequence[Mapping[str, Any]]) -> None:
        """Appends lines, which reach the disk before any checkpoint that follows them."""
        append(self._metrics, b"".join(map(_log_line, entries)))
        self._add_events(entries)

    @on_first_host
    def rewind(self, stage: str, step: int) -> None:
        """Drops a stage's lines after `step`, which a resumed run is about to write again."""
        lines = self._whole_lines()
        kept = (line for line, entry in lines if entry["stage"] != stage or entry["step"] <= step)
        self.write(self._metrics.name, b"".join(kept))
        if self._tensorboard:
            self._restart_tensorboard()

    def _restart_tensorboard(self) -> None:
        """Replaces all events, so that the steps that a resume repeats don't show twice."""
        from tensorboardX import SummaryWriter

        self._close_tensorboard()
        folder = self.path.resolve() / "tensorboard"
        for path in folder.glob("events.out.tfevents.*"):
            path.unlink()
        self._tensorboard = SummaryWriter(str(folder), flush_secs=_SECONDS_BETWEEN_EVENTS)
        self._add_events(self.metrics())

    def _add_events(self, entries: Iterable[Mapping[str, Any]]) -> None:
        for entry in entries if self._tensorboard else ():
            for name in entry.keys() - {"stage", "step"}:
                self._tensorboard.add_scalar(f"{entry['stage']}/{name}", entry[name], entry["step"])

    def _close_tensorboard(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()
            self._tensorboard = None

    def _whole_lines(self) -> list[tuple[bytes, dict[str, Any]]]:
        lines = io.BytesIO(self._metrics.read_bytes() if self._metrics.exists() else b"")
        whole = []
        for number, line in enumerate(lines, 1):
            if entry := _logged_entry(line):
                whole.append((line, entry))
            else:
                logger.warning("Line %d of %s is damaged, and is left out.", number, self._metrics)
        return whole

    @on_first_host
    def write(self, name: str, content: bytes) -> None:
        """Replaces one of the run's files."""
        write_whole(self.path / name, content)

    def _check_ours(self) -> None:
        others = [name for name in os.listdir(self.path) if name != _LOCK and not is_leftover(name)]
        if self.record() is None and others:
            raise InputError(f"{self.path} holds files but no run. Give a new or empty --out.")


def restore_or_discard(checkpoints: Checkpoints, template: PyTree) -> tuple[int, PyTree] | None:
    """Restores what a run can work out again, and so needn't stop for if it is damaged."""
    try:
        return checkpoints.restore(template)
    except DamagedError:
        _set_aside(checkpoints)
        return None


@on_first_host
def _set_aside(checkpoints: Checkpoints) -> None:
    logger.warning("%s is damaged, and will be made again.", checkpoints.folder)
    aside = checkpoints.folder / "damaged"
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    for step in map(str, checkpoints.steps()):
        (checkpoints.folder / step).rename(aside / step)


def _whole_record(path: Path) -> dict[str, Any] | None:
    try:
        content = migrations.upgraded_run_record(migrations.read_run_file(path))
        RunRecord.from_json(content)
    except (DamagedError, FileNotFoundError, KeyError, TypeError):
        return None
    return content


def _log_line(entry: Mapping[str, Any]) -> bytes:
    """A line of a log, with its own checksum."""
    return json.dumps({**entry, "crc32": _checksum(entry)}).encode() + b"\n"


def _logged_entry(line: bytes) -> dict[str, Any] | None:
    """What a line holds, or None if it is damaged. The checksum is optional."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    is_entry = isinstance(entry, dict) and isinstance(entry.get("stage"), str)
    if not (line.endswith(b"\n") and is_entry and isinstance(entry.get("step"), int)):
        return None
    checksum = entry.pop("crc32", None)
    # Measurements are floats, so a checksum whose name is damaged can't pass for one.
    values = (value for name, value in entry.items() if name not in {"stage", "step"})
    is_whole = checksum in (None, _checksum(entry)) and all(type(x) is float for x in values)
    return entry if is_whole else None


def _checksum(entry: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(entry).encode())
