"""Keeps decoded data sets between runs. Anything in the cache may be deleted at any time."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from metalearn.data.spilling import read_array
from metalearn.files import READ_ERRORS, appearing_whole

_DECODER = 2
"""Raise this when decoding changes, to leave older entries behind."""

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


def _stamp(path: Path) -> list[Any]:
    try:
        status = path.stat()
    except OSError:
        return [str(path)]  # Decoding names the cause.
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
