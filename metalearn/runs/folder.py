"""The run folder. A kill at any moment leaves it in a state that can be resumed."""

import io
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tomli_w

from metalearn.data.arrays import READ_ERRORS
from metalearn.errors import DamagedError, InputError
from metalearn.tasks import PyTree
from metalearn.training import Checkpoints
from metalearn.training.hosts import on_first_host

FORMAT = 1

_LOCK = ".lock"
_RECORD = "run.json"
_RESULT = "result.json"
_SEEN = "seen.npz"

logger = logging.getLogger(__name__)


class RunFolder:
    """Reads and writes the files of one run. With several processes, the first does so for all."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._metrics = self.path / "metrics.jsonl"

    @on_first_host
    def record(self) -> dict[str, Any] | None:
        """The run's format, data and settings, or None if no run has begun here."""
        path = self.path / _RECORD
        if not os.path.isfile(path):
            return None
        try:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has format {record['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade metalearn."
                )
            return {key: record[key] for key in ("format", "data", "settings")}
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a run's record. Restore it, or use another folder."
            ) from error

    def result(self) -> dict[str, Any]:
        """The content of `result.json`, if it is of the run's last command."""
        if (record := self.record()) is None:
            raise InputError(f"{self.path} is not a run folder. Make one with `metalearn run`.")
        try:
            result = json.loads((self.path / _RESULT).read_bytes())
            is_current = result["settings"].items() <= record["settings"].items()
            is_current &= result["data"] == record["data"] and "per_task" in result["accuracy"]
            is_current &= "first_task" in result
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            is_current = False
        if not is_current:
            raise InputError(
                f"The run in {self.path} is unfinished, or its {_RESULT} is damaged. "
                "Give its command again."
            )
        return result

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Marks the run as finished."""
        self._write_json(_RESULT, result)

    @on_first_host
    def check_available(self) -> None:
        """Refuses a folder that is in use or holds other files, and creates nothing."""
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
            yield

    @on_first_host
    def _lock(self, held: ExitStack) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._check_ours()
            held.enter_context(filelock.FileLock(self.path / _LOCK).acquire(blocking=False))
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Stop it, or give another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Can't write to {self.path}: {error.strerror}. Give another --out."
            ) from error

    @on_first_host
    def begin(self, settings: Mapping[str, Any], data: Mapping[str, Any], seen: np.ndarray) -> None:
        """Records what is being run. `config.toml` is a copy to read, edit or pass to --config."""
        self._write_json(_RECORD, {"format": FORMAT, "data": data, "settings": settings})
        self.write("config.toml", tomli_w.dumps(settings).encode())
        np.savez(buffer := io.BytesIO(), fingerprints=np.unique(seen))
        self.write(_SEEN, buffer.getvalue())
        self._metrics.touch()

    def seen(self) -> np.ndarray:
        """The fingerprints of the training classes' inputs."""
        try:
            with np.load(self.path / _SEEN, allow_pickle=False) as archive:
                return archive["fingerprints"]
        except (KeyError, *READ_ERRORS) as error:
            raise InputError(
                f"{self.path / _SEEN} is missing or damaged. Give the run's command again."
            ) from error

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
        """The logged lines, without any that a kill or a full disk cut short."""
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        entries = []
        for line in lines:
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries

    @on_first_host
    def log(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Appends lines, which reach the disk before any checkpoint that follows them."""
        _write(self._metrics, "ab", _json_lines(entries))

    @on_first_host
    def rewind_metrics(self, stage: str, step: int) -> None:
        """Drops a stage's lines after `step`, which a resumed run is about to write again."""
        kept = [line for line in self.metrics() if line["stage"] != stage or line["step"] <= step]
        self.write(self._metrics.name, _json_lines(kept))

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.write(name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())

    @on_first_host
    def write(self, name: str, content: bytes) -> None:
        """Replaces one of the run's files."""
        write_whole(self.path / name, content)

    def _check_ours(self) -> None:
        ours = {_LOCK, _partial(self.path / _RECORD).name}
        if self.record() is None and set(os.listdir(self.path)) - ours:
            raise InputError(f"{self.path} holds files but no run. Give a new or empty --out.")


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file in one move, so that it is never seen half written."""
    partial = _partial(path)
    try:
        _write(partial, "wb", content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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


def _write(path: Path, mode: str, content: bytes) -> None:
    try:
        with path.open(mode) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:  # A failed write doesn't name its file.
        raise OSError(error.errno, error.strerror, str(path)) from error


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _json_lines(entries: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()
