"""Fetches CIFAR-100 (Krizhevsky, 2009), and has TensorFlow Datasets prepare it."""

import gzip
import hashlib
import io
import logging
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from PIL import Image

from metalearn.data.cache import cache_folder
from metalearn.data.dataset import Dataset
from metalearn.data.images import Shape
from metalearn.data.memory import check_memory
from metalearn.data.prepared import import_tfds, read_prepared_folder
from metalearn.errors import InputError
from metalearn.files import appearing_whole

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"

_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("pixels", "u1", (3, 32, 32))])
_MEMBERS = ("fine_label_names.txt", "train.bin", "test.bin")

logger = logging.getLogger(__name__)


def read_cifar100(archive: Path | None, shape: Shape | None) -> Dataset:
    """From a local copy of the binary archive, or else from the official one."""
    digest = SHA256 if archive is None else _sha256(archive)
    # A folder for each checksum, so that no other archive ever stands in for the official one.
    prepared = cache_folder() / "cifar100" / digest[:16]
    if not prepared.is_dir():
        try:
            prepared.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(prepared.parent / ".lock"):
                if not prepared.is_dir():  # Another process may have held the lock for this.
                    with appearing_whole(prepared) as partial:
                        scratch = partial.parent
                        _prepare(archive or _download(scratch), scratch).rename(partial)
        except OSError as error:
            raise InputError(
                f"Can't prepare CIFAR-100 in {prepared.parent}: {error.strerror or error}. "
                "Set METALEARN_CACHE to a folder with room for 0.5 GB."
            ) from error
    if digest != SHA256:
        logger.warning("%s is not the official CIFAR-100 archive: its checksum differs.", archive)
    return read_prepared_folder(prepared, shape, name=archive.name if archive else "cifar100")


def _download(folder: Path) -> Path:
    import requests

    advice = (
        f"Try again, or fetch {URL} on another machine and give its path: "
        "--data cifar-100-binary.tar.gz"
    )
    logger.info("Downloading 169 MB from %s", URL)
    archive = folder / "cifar-100-binary.tar.gz"
    try:
        with requests.get(URL, stream=True, timeout=30) as response, archive.open("wb") as file:
            response.raise_for_status()
            file.writelines(response.iter_content(2**20))
    except requests.RequestException as error:
        raise InputError(f"Can't download CIFAR-100 ({type(error).__name__}). {advice}") from error
    if _sha256(archive) != SHA256:
        raise InputError(f"The download was cut short or changed, and is discarded. {advice}")
    return archive


def _prepare(archive: Path, folder: Path) -> Path:
    """TFDS's own CIFAR-100 builder needs TensorFlow, and this one doesn't."""
    tfds, (names, splits) = import_tfds(), _unpack(archive)

    class Cifar100(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            features = {
                "image": tfds.features.Image(shape=(32, 32, 3)),
                "label": tfds.features.ClassLabel(names=names),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, manager: Any) -> dict[str, Any]:
            return {name: self._generate_examples(records) for name, records in splits.items()}

        def _generate_examples(self, records: np.ndarray) -> Iterator[tuple[int, Any]]:
            for number, record in enumerate(records):
                image = Image.fromarray(np.moveaxis(record["pixels"], 0, -1))
                yield number, {"image": image, "label": int(record["fine"])}

    logger.info("Preparing CIFAR-100. This takes about a minute, once.")
    builder = Cifar100(data_dir=folder, file_format="array_record")
    # Its messages name a temporary folder, and stdout is for results.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return Path(builder.data_dir)


def _unpack(archive: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """The class names, and each split's records."""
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
        splits = {
            part: np.frombuffer(content[f"{part}.bin"], _RECORD) for part in ("train", "test")
        }
        if any(records["fine"].max() >= len(names) for records in splits.values()):
            raise ValueError("a label has no name")
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{archive} holds no {error.args[0]}. {advice}") from error
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{archive} is damaged or cut short ({error}). Fetch it again.") from error
    return names, splits


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
