"""A run's curves: the lines of `metrics.jsonl`, and TensorBoard events made afresh from them."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from metalearn.training.hosts import on_first_host

_SECONDS_BETWEEN_WRITES = 5


def log_line(entry: Mapping[str, Any]) -> bytes:
    """A line of a log, with its own checksum."""
    return json.dumps({**entry, "crc32": _checksum(entry)}).encode() + b"\n"


def logged_entry(line: bytes) -> dict[str, Any] | None:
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


class Events:
    """Writes a scalar `STAGE/NAME` for each logged value."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._writer: Any = None

    @on_first_host
    def restart(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Replaces all events, so that the steps that a resume repeats don't show twice."""
        from tensorboardX import SummaryWriter

        self.close()
        for path in self._folder.glob("events.out.tfevents.*"):
            path.unlink()
        self._writer = SummaryWriter(str(self._folder), flush_secs=_SECONDS_BETWEEN_WRITES)
        self.add(entries)

    def add(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Appends, if this process has started the events."""
        for entry in entries if self._writer else ():
            for name in entry.keys() - {"stage", "step"}:
                self._writer.add_scalar(f"{entry['stage']}/{name}", entry[name], entry["step"])

    def close(self) -> None:
        """Writes what is still queued."""
        if self._writer:
            self._writer.close()
            self._writer = None
