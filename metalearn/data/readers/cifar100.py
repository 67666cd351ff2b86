"""Fetches and reads CIFAR-100 (Krizhevsky, 2009), in its binary form."""

import gzip
import logging
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np

from metalearn.data.cache import cache_folder
from metalearn.data.dataset import Dataset
from metalearn.data.memory import check_memory
from metalearn.data.readers.arrays import dataset_from_arrays
from metalearn.errors import InputError

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
RETRIES = 2

_FILE = "cifar-100-binary.tar.gz"
_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("pixels", "u1", (3, 32, 32))])
_MEMBERS = ("fine_label_names.txt", "train.bin", "test.bin")

logger = logging.getLogger(__name__)


def read_cifar100(archive: Path | None) -> Dataset:
    """From a local copy of the binary archive, or else from the official one."""
    import pooch

    names, records = _unpack(archive or _downloaded())
    if archive and pooch.file_hash(archive) != SHA256:
        logger.warning("%s is not the official CIFAR-100 archive: its checksum differs.", archive)
    images = np.ascontiguousarray(np.moveaxis(records["pixels"], 1, -1))
    return dataset_from_arrays(
        images, records["fine"], names, name=archive.name if archive else "cifar100"
    )


def _downloaded() -> Path:
    import pooch
    import requests

    folder = cache_folder() / "cifar100"
    advice = f"Try again, or fetch {URL} on another machine and give its path: --data {_FILE}"
    store = pooch.create(
        folder, "", registry={_FILE: f"sha256:{SHA256}"}, urls={_FILE: URL}, retry_if_failed=RETRIES
    )
    try:
        return Path(store.fetch(_FILE, progressbar=sys.stderr.isatty()))
    except requests.RequestException as error:
        raise InputError(f"Can't download CIFAR-100 ({type(error).__name__}). {advice}") from error
    except ValueError as error:
        raise InputError(
            f"The download was cut short or changed, and is discarded. {advice}"
        ) from error
    except OSError as error:
        raise InputError(
            f"Can't save CIFAR-100 in {folder}: {error.strerror or error}. "
            "Set METALEARN_CACHE to a folder with room for 0.2 GB."
        ) from error


def _unpack(archive: Path) -> tuple[list[str], np.ndarray]:
    """The class names, and the records of both parts."""
    advice = "Give cifar-100-binary.tar.gz. Unpack any other archive, and give its folder."
    content = {}
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            for member in members:
                if (name := Path(member.name).name) in _MEMBERS:
                    check_memory(member.size, f"{name} in {archive}", advice)
                    content[name] = file.read() if (file := members.extractfile(member)) else b""
            while stream.read(2**20):  # Gzip's checksum is at the very end.
                pass
        names = content["fine_label_names.txt"].decode().split()
        parts = [np.frombuffer(content[name], _RECORD) for name in ("train.bin", "test.bin")]
        if any(records["fine"].max() >= len(names) for records in parts):
            raise ValueError("a label has no name")
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{archive} holds no {error.args[0]}. {advice}") from error
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{archive} is damaged or cut short ({error}). Fetch it again.") from error
    return names, np.concatenate(parts)
