"""Reads a data set from wherever the user keeps it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from metalearn.data.cache import cached_arrays
from metalearn.data.dataset import Dataset, InputKind
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.arrays import checked_dataset, checked_inputs, dataset_from_arrays
from metalearn.data.readers.cifar100 import read_cifar100
from metalearn.data.readers.doubts import with_frame_ids
from metalearn.data.readers.folders import folder_rows, unlabelled_rows
from metalearn.data.readers.glyphs import draw_glyphs
from metalearn.data.readers.images import Shape, decode_images, faults_of, resize_images
from metalearn.data.readers.labelling import joined, labelled, without, without_small
from metalearn.data.readers.names import is_data_frame, is_image, may_be_table, plain
from metalearn.data.readers.npz import npz_rows, usual_layout
from metalearn.data.readers.options import Reading
from metalearn.data.readers.tfds import read_prepared
from metalearn.errors import InputError
from metalearn.reading import checked_options
from metalearn.text import counted

Location = str | os.PathLike[str]

_BUILT_IN = ("glyphs", "cifar100")
_ARCHIVES = (".tar.gz", ".tgz")


def load_dataset(source: Location, *, image_shape: Shape | None = None, **reading: Any) -> Dataset:
    """Reads a data set as `--data` does, and logs one line on what it read and left out.

    Args:
        source: `glyphs`, `cifar100`, `tfds:NAME`, or the path of a folder, a table, an `.npz` file
            or CIFAR-100's binary archive.
        image_shape: (height, width) or (height, width, channels) to bring images to. By default
            arrays keep their size, as do image files that share one of at most 96×96. Other files
            become 96×96.
        **reading: Any of the flags that say how files are read, such as `label_column`.
    """
    listed = list_dataset(source, Reading(**checked_options(reading)), image_shape)
    announce(dataset := decoded(source, listed, image_shape))
    return dataset


def list_dataset(source: Any, reading: Reading, shape: Shape | None = None) -> Dataset:
    """A data set whose image files aren't decoded: their inputs are paths, or a file's content.

    A set from TensorFlow Datasets can't wait, and is brought to `shape`.
    """
    if not reading.needs_labels:
        return list_inputs(source, reading)
    if isinstance(source, Dataset):
        dataset = checked_dataset(source)
    elif isinstance(source, tuple | list) and source and all(map(_is_path, source)):
        dataset = _of_several(source, reading, shape)
    elif isinstance(source, tuple | list) and len(source) == 2:
        dataset = _of_pair(source[0], source[1], reading)
    elif is_data_frame(source):
        dataset = labelled(_readable(_table_rows(source, reading), reading), reading)
    elif not _is_path(source):
        raise InputError(
            "Give the examples as a path, a data frame, a Dataset or a pair (inputs, labels), and "
            f"not as a {type(source).__name__}."
        )
    elif source == "glyphs":
        dataset = draw_glyphs()
    elif source == "cifar100":
        dataset = read_cifar100(None)
    elif isinstance(source, str) and source.startswith("tfds:"):
        dataset = read_prepared(source.removeprefix("tfds:"), shape)
    elif (path := _existing(source)).is_file() and path.name.lower().endswith(_ARCHIVES):
        dataset = read_cifar100(path)
    else:
        rows = folder_rows(path, reading) if path.is_dir() else _file_rows(path, reading)
        dataset = labelled(_readable(rows, reading), reading)
    columns = {"task_column": dataset.tasks, "target_column": dataset.targets}
    columns |= {"group_column": dataset.groups, "order_column": dataset.order}
    for field, column in columns.items():
        if getattr(reading, field) and column is None and field not in reading.inherited:
            raise InputError(
                f"{dataset.name} has no columns. Leave out --{field.replace('_', '-')}."
            )
    return without_small(dataset, reading)


def _is_path(source: object) -> TypeGuard[Location]:
    return isinstance(source, str | os.PathLike)


def _of_several(sources: Sequence[Location], reading: Reading, shape: Shape | None) -> Dataset:
    """Later tables are read as the first is, and all have the categories that any has."""
    reading = replace(reading, min_class_size=0, min_task_size=0)
    first = list_dataset(sources[0], reading, shape)
    later = replace(reading.after(first), features=reading.features)
    pieces = [first, *(list_dataset(x, later, shape) for x in sources[1:])]
    features = tuple(dict.fromkeys(x for piece in pieces for x in piece.features))
    if any(piece.features != features for piece in pieces):
        pieces = [list_dataset(x, replace(later, features=features), shape) for x in sources]
    return joined(pieces, " and ".join(piece.name for piece in pieces))


def _of_pair(inputs: Any, labels: Any, reading: Reading) -> Dataset:
    """A model's features are found in a data frame by their headers, and its texts as in a file."""
    outcomes = {"targets" if reading.target_column else "labels": labels}
    if is_data_frame(inputs) and (
        reading.text_column or reading.needs_texts or has_headers(inputs, reading.features)
    ):
        rows = list_inputs(inputs, replace(reading, only_inputs=True))
        found = dataset_from_arrays(np.zeros((len(rows.inputs), 1)), **outcomes)
        read = {name: getattr(rows, name) for name in ("inputs", "features", "schema", "known")}
        return with_frame_ids(replace(found, **read), inputs)
    if not (reading.keeps_layout or is_data_frame(inputs)) and getattr(inputs, "ndim", 0) == 3:
        inputs = usual_layout(np.asarray(inputs))[0]
    return dataset_from_arrays(inputs, **outcomes)


def has_headers(frame: Any, features: Sequence[str]) -> bool:
    """Whether a data frame has any of a model's columns. With none, it is only an array."""
    import narwhals

    headers = {plain(str(x)) for x in narwhals.from_native(frame, eager_only=True).columns}
    return any({plain(x), plain(x.partition("=")[0])} & headers for x in features)


def decoded(source: Any, listed: Dataset, shape: Shape | None) -> Dataset:
    """What `list_dataset` gave, with any images as pixels, and in `shape` if that is given."""
    if (kind := InputKind.of(listed.inputs)) is not InputKind.IMAGE_FILES:
        if shape and kind is not InputKind.IMAGES:
            held = "feature vectors" if kind is InputKind.VECTORS else "texts"
            raise InputError(f"{listed.name} holds {held}, where images are needed.")
        return replace(listed, inputs=resize_images(listed.inputs, shape)) if shape else listed

    def decode() -> dict[str, np.ndarray]:
        return {"images": decode_images(list(zip(listed.files, listed.inputs, strict=True)), shape)}

    if not (_is_path(source) and isinstance(listed.inputs[0], Path)):
        return replace(listed, inputs=decode()["images"])
    subject = "folder", str(Path(source).expanduser().resolve()), shape
    files = (file.absolute() for file in listed.inputs)
    return replace(listed, inputs=cached_arrays(subject, files, decode)["images"])


def list_inputs(source: Any, reading: Reading) -> Dataset:
    """A path, a data frame, an array or texts, with no labels. Image files aren't decoded."""
    reading = replace(reading, needs_labels=False)
    if is_data_frame(source):
        return _readable(_table_rows(source, reading), reading)
    if not _is_path(source):
        return Dataset.unlabelled("the call", checked_inputs(source, "the call"))
    path = _existing(source)
    is_listing = path.is_file() and (path.suffix.lower() == ".npz" or _is_table(path))
    return _readable((_file_rows if is_listing else unlabelled_rows)(path, reading), reading)


def _readable(rows: Dataset, reading: Reading) -> Dataset:
    """The rows, less any damaged images if they may be skipped."""
    if not (reading.skip_damaged and InputKind.of(rows.inputs) is InputKind.IMAGE_FILES):
        return rows
    faults = faults_of(list(zip(rows.files, rows.inputs, strict=True)))
    if all(faults):
        raise InputError(f"No image in {rows.name} can be read, such as {faults[0]}.")
    words = f"{counted(sum(map(bool, faults)), 'image')} that can't be read"
    return without(rows, np.array(faults) != "", f"{words}: {', '.join(filter(None, faults))}")


def is_image_set(source: object) -> bool:
    """Whether it names a set of images that is slow to list, as it is drawn, fetched or decoded."""
    if not isinstance(source, str):
        return False
    return source in _BUILT_IN or source.startswith("tfds:") or source.lower().endswith(_ARCHIVES)


def _existing(source: Location) -> Path:
    path = Path(source).expanduser()
    if not (source and os.path.exists(path) and os.access(path, os.R_OK)):
        raise InputError(
            f"There is no data file or folder {os.fspath(source)!r} to read. Give a folder of "
            "images, a table or an .npz file; or, to learn from, tfds:NAME, cifar100 or glyphs."
        )
    return path


def _file_rows(path: Path, reading: Reading) -> Dataset:
    if path.suffix.lower() in {".zip", ".tar"}:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    return (_table_rows if _is_table(path) else npz_rows)(path, reading)


def _is_table(file: Path) -> bool:
    return not (is_image(file) or file.suffix.lower() == ".npz") and may_be_table(file)


def _table_rows(source: Any, reading: Reading) -> Dataset:
    from metalearn.data.readers.tables import table_rows  # It loads Arrow.

    return table_rows(source, reading)
