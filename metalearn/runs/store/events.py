"""A run's curves as TensorBoard events. They are a copy of `metrics.jsonl`, made afresh from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from metalearn.training.hosts import on_first_host

_SECONDS_BETWEEN_WRITES = 5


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
