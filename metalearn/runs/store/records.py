"""The JSON files of runs and classifiers: their format version, digest and shape."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metalearn.errors import DamagedError, InputError

_NUMBER = int | float


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content, and a digest of all of it but its `format`."""
    return {**content, "digest": _digest(content)}


def encoded(content: Mapping[str, Any]) -> bytes:
    """The bytes of a file."""
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def read_record(path: Path, *, newest: int, sealed_since: int) -> dict[str, Any]:
    """A file's content, less its digest.

    Raises:
        DamagedError: If it isn't what was written.
        InputError: If its format is above `newest`.
    """
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version > newest:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {newest}. Upgrade "
                "metalearn. If no newer release wrote it, it is damaged: restore or remove it."
            )
        digest = content.pop("digest", None)
        is_whole = digest == _digest(content) or (digest is None and version < sealed_since)
        if is_whole and version >= 1:
            return content
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        pass
    raise DamagedError(f"{path} is damaged, or was edited.")


def has_shape(value: Any, shape: Any) -> bool:
    """Whether a value is like `shape`: a type, a list of one shape, or a dict of needed keys."""
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            key in value and has_shape(value[key], inner) for key, inner in shape.items()
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(has_shape(each, shape[0]) for each in value)
    return isinstance(value, _NUMBER if shape is float else shape)


def log_line(entry: Mapping[str, Any]) -> bytes:
    """A line of a log, with its own checksum."""
    return json.dumps({**entry, "crc32": _checksum(entry)}).encode() + b"\n"


def logged_entry(line: bytes) -> dict[str, Any] | None:
    """What a line holds, or None if it is damaged. Lines of format 1 have no checksum."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    if not (line.endswith(b"\n") and has_shape(entry, {"stage": str, "step": int})):
        return None
    checksum = entry.pop("crc32", None)
    # Measurements are floats, so a checksum whose name is damaged can't pass for one.
    values = (value for name, value in entry.items() if name not in {"stage", "step"})
    is_whole = checksum in (None, _checksum(entry)) and all(type(x) is float for x in values)
    return entry if is_whole else None


def _checksum(entry: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(entry).encode())


def _digest(content: Mapping[str, Any]) -> str:
    rest = {key: value for key, value in content.items() if key != "format"}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()
