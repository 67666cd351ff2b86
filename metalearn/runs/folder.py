"""The run folder. A kill at any moment leaves it in a state that can be resumed."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from metalearn.errors import InputError
from metalearn.training import Checkpoints

FORMAT = 1

_LOCK = ".lock"
_RECORD = "run.json"


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._metrics = self.path / "metrics.jsonl"

    def record(self) -> dict[str, Any] | None:
        """The run's format, data and settings, or None if no run has begun here."""
        path = self.path / _RECORD
        if not path.is_file():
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps other runs out of it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            ours = {_LOCK, _partial(self.path / _RECORD).name}
            if self.record() is None and set(os.listdir(self.path)) - ours:
                raise InputError(f"{self.path} holds files but no run. Give a new or empty --out.")
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Stop it, or give another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Can't write to {self.path}: {error.strerror}. Give another --out."
            ) from error
        with lock:
            yield

    def begin(self, settings: Mapping[str, Any], data: Mapping[str, Any]) -> None:
        """Records what is being run. `config.toml` is a copy to read, edit or pass to --config."""
        self.write_json(_RECORD, {"format": FORMAT, "data": data, "settings": settings})
        self.write("config.toml", tomli_w.dumps(settings).encode())
        self._metrics.touch()

    def checkpoints(self, stage: str) -> Checkpoints:
        """A stage's progress."""
        return Checkpoints(self.path / "checkpoints" / stage)

    def finished(self, stage: str) -> Checkpoints:
        """The frozen map that a stage ended with, saved as step 0."""
        return Checkpoints(self.path / "encoder" / stage)

    def metrics(self) -> list[dict[str, Any]]:
        """The logged lines, without a last one that a kill cut short."""
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        return [json.loads(line) for line in lines]

    def log(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Appends lines, which reach the disk before any checkpoint that follows them."""
        with self._metrics.open("ab") as file:
            file.write(_json_lines(entries))
            file.flush()
            os.fsync(file.fileno())

    def rewind_metrics(self, stage: str, step: int) -> None:
        """Drops a stage's lines after `step`, which a resumed run is about to write again."""
        kept = [line for line in self.metrics() if line["stage"] != stage or line["step"] <= step]
        self.write(self._metrics.name, _json_lines(kept))

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        """Replaces a JSON file."""
        self.write(name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())

    def write(self, name: str, content: bytes) -> None:
        """Replaces a file in one move, so that it is never seen half written."""
        partial = _partial(self.path / name)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _json_lines(entries: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()
