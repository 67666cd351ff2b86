"""The JSON files of runs and classifiers, each with a format version and a digest."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from metalearn.errors import DamagedError, InputError

Record = TypeVar("Record")


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content, and a digest of all of it but its `format`."""
    return {**content, "digest": _digest(content)}


def as_json(record: Any) -> Any:
    """A typed record as the dicts and lists that reading its file would give."""
    return json.loads(json.dumps(msgspec.to_builtins(record, enc_hook=float)))


def typed(content: Any, kind: type[Record], where: object) -> Record:
    """The record that a file's content stands for. It raises `DamagedError` if there is none."""
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise DamagedError(f"{where} is damaged: {error}.") from error


def json_bytes(content: Mapping[str, Any]) -> bytes:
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


def _digest(content: Mapping[str, Any]) -> str:
    rest = {key: value for key, value in content.items() if key != "format"}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()
