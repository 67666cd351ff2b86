"""Keeps decoded data sets and features between commands. They may be deleted at any time."""

import hashlib
import json
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from metalearn.data.memory import read_array
from metalearn.files import READ_ERRORS, appearing_whole

_DECODER = 2
"""Raise this when decoding changes, to leave older entries behind."""
_MOST_BYTES_OF_FEATURES = 2**31
_SECONDS_TO_WAIT = 30
_MAKE_ROOM = """DELETE FROM rows WHERE rowid < (SELECT min(rowid) + 16 FROM rows) AND ? < (
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size)"""

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """`METALEARN_CACHE`, or else the user's cache folder."""
    chosen = os.environ.get("METALEARN_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("metalearn")


def cached_arrays(
    subject: Any, files: Iterable[Path], decode: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """What `decode` makes of `files`. A subject has one entry, which lasts until they change."""
    path = cache_folder() / "decoded" / f"{_digest(subject)[:32]}.npz"
    stamp = _digest([_DECODER, *map(_stamp, files)])
    # An .npz has checksums, so a damaged entry raises too, and is made again.
    with suppress(KeyError, *READ_ERRORS), np.load(path, allow_pickle=False) as entry:
        if entry["stamp"] == stamp:
            return {name: read_array(entry, name) for name in entry if name != "stamp"}

    arrays = decode()
    try:
        with appearing_whole(path) as partial:
            np.savez(partial, allow_pickle=False, stamp=stamp, **arrays)
    except OSError as error:
        logger.warning(
            "Can't cache the images in %s: %s. Set METALEARN_CACHE to another folder.",
            path.parent,
            error.strerror,
        )
    return arrays


class FeatureCache:
    """Bytes by key, for many threads and processes. If it fails, it warns and holds nothing.

    All names share one file, whose oldest rows make room for new ones. With no name, it leaves the
    disk alone.
    """

    def __init__(self, name: str | None) -> None:
        self._path, self._name = cache_folder() / "features" / "all.sqlite", f"{name} ".encode()
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        if name is None:
            return
        with self._guarded():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, _SECONDS_TO_WAIT, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = OFF")  # Each row has its own checksum.
            self._database.execute("CREATE TABLE IF NOT EXISTS rows (key PRIMARY KEY, value, crc)")

    def get(self, key: bytes) -> bytes | None:
        """What was put under this key, if it is still whole."""
        with self._guarded():
            query, key = "SELECT value, crc FROM rows WHERE key = ?", self._name + key
            for value, crc in self._database.execute(query, (key,)) if self._database else ():
                if isinstance(value, bytes) and zlib.crc32(key + value) == crc:
                    return value
        return None

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Stores them all, or if it is killed none."""
        named = {self._name + key: value for key, value in values.items()}
        rows = [(key, value, zlib.crc32(key + value)) for key, value in named.items()]
        with self._guarded():
            if self._database:
                with self._database:
                    self._database.executemany("REPLACE INTO rows VALUES (?, ?, ?)", rows)
                    while self._database.execute(_MAKE_ROOM, (_MOST_BYTES_OF_FEATURES,)).rowcount:
                        pass

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                logger.warning(
                    "Can't cache features in %s: %s. Remove it, or set METALEARN_CACHE.",
                    self._path,
                    error,
                )
                self.close()


def _stamp(path: Path) -> list[Any]:
    try:
        status = path.stat()
    except OSError:
        return [str(path)]  # Decoding names the cause.
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
