"""Reads image classification sets that TensorFlow Datasets has prepared, without TensorFlow."""

import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import google_crc32c
import numpy as np

from metalearn.data.cache import cached_arrays
from metalearn.data.dataset import Dataset
from metalearn.data.memory import check_memory
from metalearn.data.readers.arrays import dataset_from_arrays
from metalearn.data.readers.images import Shape, decode_images
from metalearn.errors import InputError

_DISJOINT_SPLITS = ("train", "validation", "val", "test")

logger = logging.getLogger(__name__)


def import_tfds() -> ModuleType:
    """It is slow to import, and most runs don't need it."""
    import tensorflow_datasets

    return tensorflow_datasets


def read_prepared(source: str, shape: Shape | None) -> Dataset:
    """The set of this name in TFDS's data folder, or at this path. It downloads nothing."""
    folder = Path(source).expanduser()
    if not (folder / "dataset_info.json").is_file():
        folder = _find(source)
    name = f"tfds:{source}"

    def decode() -> dict[str, np.ndarray]:
        try:
            return _decode(import_tfds().builder_from_directory(folder), shape, name)
        except InputError:
            raise
        except Exception as error:  # TFDS and its readers have no one error for a damaged file.
            raise InputError(
                f"Can't read {folder} ({error}). Delete it, and fetch or prepare it again."
            ) from error

    folder = folder.resolve()
    arrays = cached_arrays(("tfds", str(folder), shape), sorted(folder.iterdir()), decode)
    return dataset_from_arrays(arrays["x"], arrays["y"], arrays["class_names"], name=name)


def _find(name: str) -> Path:
    core = import_tfds().core
    try:
        return Path(core.read_only_builder.builder_from_files(name).data_dir)
    except (ValueError, OSError) as error:
        raise InputError(
            f"There is no prepared set {name!r} in {core.constants.DATA_DIR}. "
            "Prepare it with `tfds build NAME`, in an environment that has TensorFlow and Apache "
            "Beam. Then set TFDS_DATA_DIR, or give tfds:PATH to the folder of its "
            "dataset_info.json."
        ) from error


def _decode(builder: Any, shape: Shape | None, name: str) -> dict[str, np.ndarray]:
    tfds, features = import_tfds(), builder.info.features
    image_key = _feature(builder.info, tfds.features.Image, name)
    label_key = _feature(builder.info, tfds.features.ClassLabel, name)
    # Other splits, such as Omniglot's small1, repeat examples of these.
    splits = [split for split in _DISJOINT_SPLITS if split in builder.info.splits]
    splits = splits or sorted(builder.info.splits)
    if others := sorted(set(builder.info.splits) - set(splits)):
        logger.warning("Skipped the splits %s of %s.", ", ".join(others), name)
    size = sum(builder.info.splits[split].num_bytes for split in splits)
    check_memory(size, f"The records of {name}", "Use a smaller set.")

    parser = tfds.core.example_parser.ExampleParserNp(features.get_serialized_info())
    files, labels, unlabelled = {}, [], 0
    for split in splits:
        for number, record in enumerate(_records(builder, split)):
            example = parser.parse_example(record)
            if (label := int(example[label_key])) < 0:
                unlabelled += 1
                continue
            files[f"{name} {split}[{number}]"] = bytes(example[image_key])
            labels.append(label)
    if unlabelled:
        logger.warning("Skipped %d images of %s that have no label.", unlabelled, name)
    if not files:
        raise InputError(f"{name} has no labelled image.")
    class_names = np.array(features[label_key].names)
    return {
        "x": decode_images(list(files.items()), shape),
        "y": np.array(labels),
        "class_names": class_names,
    }


def _feature(info: Any, kind: type, name: str) -> str:
    """The one feature of this kind, or the one of several that the set is supervised by."""
    found = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    preferred = [key for key in (*(info.supervised_keys or ()), "image", "label") if key in found]
    if len(found) != 1 and not preferred:
        raise InputError(
            f"{name} is not an image classification set: it needs one {kind.__name__} feature, "
            f"and has the features {sorted(info.features.keys())}."
        )
    return (preferred or found)[0]


def _records(builder: Any, split: str) -> Iterator[bytes]:
    readers = {"array_record": _array_records, "tfrecord": _tf_records}
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    if file_format not in readers:
        raise InputError(
            f"{builder.data_dir} is in the {file_format} format. Prepare it as array_record or "
            "tfrecord. TFDS's parquet files can lose records."
        )
    count, promised = 0, builder.info.splits[split]
    for path in promised.filepaths:
        for record in readers[file_format](Path(path)):
            count += 1
            yield record
    if count != promised.num_examples:
        raise ValueError(f"{split} has {count} of its {promised.num_examples} records")


def _array_records(path: Path) -> Iterator[bytes]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise InputError(
            "This set needs the array-record package, which exists only for Linux. "
            "Give class folders or an .npz file instead."
        ) from error
    reader = ArrayRecordReader(str(path))
    yield from reader.read_all()
    reader.close()


def _tf_records(path: Path) -> Iterator[bytes]:
    """Each record is its length, that length's checksum, its content, and the content's."""
    with path.open("rb") as file:
        while header := file.read(12):
            length, checksum = struct.unpack("<QI", header)
            record = file.read(length) if checksum == _masked_crc(header[:8]) else b""
            if not record or file.read(4) != struct.pack("<I", _masked_crc(record)):
                raise ValueError(f"{path.name} is damaged")
            yield record


def _masked_crc(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
