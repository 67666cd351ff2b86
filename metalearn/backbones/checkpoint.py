"""Finds a checkpoint's files, in a folder or on the Hugging Face hub. None of them is code."""

import errno
import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from metalearn.errors import InputError
from metalearn.files import write_whole

CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
PROCESSOR = "processor_config.json"
_INDEX = "model.safetensors.index.json"
_OF_THE_DISK = {errno.ENOSPC, errno.EACCES, errno.EROFS}

logger = logging.getLogger(__name__)


class _LackingError(InputError):
    """A checkpoint has no such file."""


@dataclass(frozen=True)
class Checkpoint:
    """A `folder`, or else the repository `name` at one `revision`."""

    name: str
    folder: Path | None
    revision: str | None

    @classmethod
    def find(cls, name: str, revision: str | None) -> Self:
        """A folder wins over a repository of the same name."""
        if name and (folder := Path(name).expanduser()).is_dir():
            return cls(str(folder.resolve()), folder.resolve(), None)
        # The hub's cache keeps each commit's files in a folder that is named after it.
        return cls(name, None, _downloaded(name, CONFIG, revision).parent.name)

    def path(self, file: str) -> Path:
        """One of its files, which is downloaded if need be."""
        if self.folder is None:
            return _downloaded(self.name, file, self.revision)
        if not (self.folder / file).is_file():
            raise _lacks(self.name, file)
        return self.folder / file

    def has(self, file: str) -> bool:
        """Whether it has a file, which is then downloaded."""
        try:
            return bool(self.path(file))
        except _LackingError:
            return False

    def weight_files(self) -> list[str]:
        """Its one file of weights, or else the shards that its index names."""
        if self.has(WEIGHTS) or not self.has(_INDEX):
            return [WEIGHTS]
        shards = sorted({*map(str, dict(self.read(_INDEX).get("weight_map", {})).values())})
        if not shards or any(Path(x).name != x or not x.endswith(".safetensors") for x in shards):
            raise InputError(f"{self.path(_INDEX)} must name safetensors files that lie beside it.")
        return shards

    def read(self, file: str, kind: type = dict) -> Any:
        """The content of one of its JSON files."""
        path = self.path(file)
        try:
            return kind(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Get it again.") from error

    def settings(self, file: str) -> dict[str, Any]:
        """The content of a JSON file that it needn't have."""
        return self.read(file) if self.has(file) else {}

    def digest(self, files: list[str], more: str = "") -> str:
        """SHA-256 of these files' own, and of any `more` that decides the features."""
        whole = hashlib.sha256(more.encode())
        for file in files:
            status = (path := self.path(file)).stat()
            whole.update(_file_digest(path, status.st_ino, status.st_size, status.st_ctime_ns))
        return whole.hexdigest()


@cache
def _file_digest(path: Path, *version: int) -> bytes:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _downloaded(name: str, file: str, revision: str | None) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import errors

    unknown = InputError(
        f"There is no folder {name!r}, and the Hugging Face hub offers no such model. Check the "
        "name, as in hf:facebook/dinov2-small. A private model needs HF_TOKEN."
    )
    # It would warn of each of its five retries.
    verbosity, cached = hub.logging.get_verbosity(), None
    hub.logging.set_verbosity_error()
    try:
        cached = hub.try_to_load_from_cache(name, file, revision=revision)
        if file != CONFIG and cached is not None and not isinstance(cached, str):
            raise errors.EntryNotFoundError(file)  # The cache knows that the commit lacks it.
        if file == WEIGHTS and cached is None:
            place = hub.constants.HF_HUB_CACHE
            logger.info("Downloading %s from the Hugging Face hub, once, into %s.", name, place)
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Accept its terms on its page at the Hugging Face hub, and then set "
            "HF_TOKEN."
        ) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise unknown from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The hub's {name} has no revision {revision}.") from error
    except Exception as error:  # A proxy or a cut connection raises its HTTP library's own errors.
        if getattr(error, "errno", None) in _OF_THE_DISK:
            raise
        if isinstance(cached, str):
            return Path(cached)
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if file == CONFIG and status in {403, 404}:  # A mirror may refuse a model that it lacks.
            raise unknown from error
        if status == 404:
            _note_missing(name, file, revision)
        # A file that is refused, or can't be reached, may well exist.
        is_unreached = isinstance(error, errors.LocalEntryNotFoundError)
        if status == 404 or (isinstance(error, errors.EntryNotFoundError) and not is_unreached):
            raise _lacks(name, file) from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"The Hugging Face hub can't be reached, and {name} isn't in its cache ({file}: "
            f"{cause}). Try again, or copy the model's files to a folder and give "
            "--trunk hf:FOLDER."
        ) from error
    finally:
        hub.logging.set_verbosity(verbosity)


def _note_missing(name: str, file: str, commit: str | None) -> None:
    """The hub's library notes the hub's 404 for use offline, but not a mirror's plain one."""
    repository = _downloaded(name, CONFIG, commit).parents[2]
    with suppress(OSError):
        write_whole(repository / ".no_exist" / str(commit) / file, b"")


def _lacks(name: str, file: str) -> InputError:
    if file == WEIGHTS:
        return _LackingError(
            f"{name} has no {file}. Other files of weights are never read, as they can run code. "
            "Save the model as safetensors."
        )
    return _LackingError(f"{name} has no {file}. Copy it from the model that it was made from.")
