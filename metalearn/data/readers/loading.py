"""Reads a data set from wherever the user keeps it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from metalearn.data.cache import cached_arrays
from metalearn.data.dataset import Dataset, InputKind
from metalearn.data.readers.arrays import checked_dataset, dataset_from_arrays, with_inputs
from metalearn.data.readers.cifar100 import read_cifar100
from metalearn.data.readers.folders import folder_rows, unlabelled_rows
from metalearn.data.readers.glyphs import draw_glyphs
from metalearn.data.readers.images import ENDINGS, Shape, decode_images, faults_of, resize_images
from metalearn.data.readers.labelling import labelled, without_small
from metalearn.data.readers.npz import npz_rows, usual_layout
from metalearn.data.readers.options import Parts, Reading, plain
from metalearn.data.readers.rows import Rows, announce
from metalearn.data.readers.table_files import is_data_frame, may_be_table
from metalearn.data.readers.tfds import read_prepared
from metalearn.errors import InputError
from metalearn.text import counted

Location = str | os.PathLike[str]

_BUILT_IN = ("glyphs", "cifar100")
_ARCHIVES = (".tar.gz", ".tgz")


def load_dataset(
    source: str | os.PathLike[str],
    *,
    image_shape: tuple[int, ...] | None = None,
    label_column: str = "",
    target_column: str = "",
    task_column: str = "",
    ignore_columns: str = "",
    class_depth: int = 0,
    min_class_size: int = 0,
    min_task_size: int = 0,
    parts: Parts = "auto",
    group_column: str = "",
    order_column: str = "",
    text_column: str = "",
    column_types: str = "",
    skip_damaged: bool = False,
) -> Dataset:
    """Reads a data set as `--data` does, and logs one line on what it read and left out.

    Args:
        source: `glyphs`, `cifar100`, `tfds:NAME`, or the path of a folder, a table, an `.npz` file
            or CIFAR-100's binary archive.
        image_shape: (height, width) or (height, width, channels) to bring images to. By default
            arrays keep their size, as do image files that share one of at most 96×96. Other files
            become 96×96.
        label_column: The column or array of labels, if it isn't called label, class or category.
        target_column: In place of labels, the column of numbers that a regression predicts.
        task_column: The column or array that says which natural task, such as a user or a site,
            each row is of.
        ignore_columns: Columns to leave out, with commas between them.
        class_depth: How many levels of folders make up a class, such as 2 for alphabet/letter. 0
            takes one level.
        min_class_size: Classes with fewer examples are left out.
        min_task_size: Natural tasks with fewer examples are left out.
        parts: What to make of data that comes in parts such as train and test. `separate` says that
            they hold different classes, and takes them as the split. `joined` pools them. `auto`
            decides by their classes' names, and refuses if it can't tell. `legacy` reads as run
            folders of formats 1 and 2 did.
        group_column: The column or array that says which rows belong together, as those of one
            patient do.
        order_column: The column or array of numbers or dates that puts the rows in time order.
        text_column: The column of texts, if a table has several, or has numbers too. Several,
            with commas between them, are read as one text.
        column_types: What some columns hold, if the guess is wrong, such as `zip=category`, with
            commas between them.
        skip_damaged: Whether images that can't be read are left out and listed, and not refused.
    """
    if parts not in get_args(Parts) or min(class_depth, min_class_size, min_task_size) < 0:
        raise InputError(f"parts must be one of {get_args(Parts)}, and no size can be negative.")
    reading = Reading(
        label_column=label_column,
        target_column=target_column,
        task_column=task_column,
        group_column=group_column,
        order_column=order_column,
        text_column=text_column,
        column_types=column_types,
        skip_damaged=skip_damaged,
        ignore_columns=ignore_columns,
        class_depth=class_depth,
        min_class_size=min_class_size,
        min_task_size=min_task_size,
        parts=parts,
    )
    announce(dataset := decoded(source, list_dataset(source, reading, image_shape), image_shape))
    return dataset


def list_dataset(source: Location | Dataset, reading: Reading, shape: Shape | None) -> Dataset:
    """A data set whose image files aren't decoded: their inputs are paths, or a file's content.

    A set from TensorFlow Datasets can't wait, and is brought to `shape`.
    """
    if isinstance(source, Dataset):
        dataset = checked_dataset(source)
    elif isinstance(source, tuple | list) and len(source) == 2:
        dataset = _of_pair(source[0], source[1], reading)
    elif is_data_frame(source):
        dataset = labelled(_readable(_table_rows(source, reading), reading), reading)
    elif not isinstance(source, str | os.PathLike):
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


def _of_pair(inputs: Any, labels: Any, reading: Reading) -> Dataset:
    """A model's features are found in a data frame by their headers, and its texts as in a file."""
    if is_data_frame(inputs) and (
        reading.text_column or reading.needs_texts or has_headers(inputs, reading.features)
    ):
        rows = list_inputs(inputs, replace(reading, only_inputs=True))
        return with_inputs(dataset_from_arrays(np.zeros((len(rows.inputs), 1)), labels), rows)
    if not (reading.keeps_layout or is_data_frame(inputs)) and getattr(inputs, "ndim", 0) == 3:
        inputs = usual_layout(np.asarray(inputs))[0]
    return dataset_from_arrays(inputs, labels)


def has_headers(frame: Any, features: Sequence[str]) -> bool:
    """Whether a data frame has any of a model's columns. With none, it is only an array."""
    import narwhals

    headers = {plain(str(x)) for x in narwhals.from_native(frame, eager_only=True).columns}
    return any({plain(x), plain(x.partition("=")[0])} & headers for x in features)


def decoded(source: Location | Dataset, listed: Dataset, shape: Shape | None) -> Dataset:
    """What `list_dataset` gave, with any images as pixels, and in `shape` if that is given."""
    if (kind := InputKind.of(listed.inputs)) is not InputKind.IMAGE_FILES:
        if shape and kind is not InputKind.IMAGES:
            held = "feature vectors" if kind is InputKind.VECTORS else "texts"
            raise InputError(f"{listed.name} holds {held}, where images are needed.")
        return replace(listed, inputs=resize_images(listed.inputs, shape)) if shape else listed

    def decode() -> dict[str, np.ndarray]:
        return {"images": decode_images(list(zip(listed.files, listed.inputs, strict=True)), shape)}

    if isinstance(source, Dataset) or not isinstance(listed.inputs[0], Path):
        return replace(listed, inputs=decode()["images"])
    subject = "folder", str(Path(source).expanduser().resolve()), shape
    files = (file.absolute() for file in listed.inputs)
    return replace(listed, inputs=cached_arrays(subject, files, decode)["images"])


def list_inputs(source: Location, reading: Reading) -> Rows:
    """Rows that need no labels. Image files aren't decoded."""
    reading = replace(reading, needs_labels=False)
    if is_data_frame(source):
        return _readable(_table_rows(source, reading), reading)
    path = _existing(source)
    is_listing = path.is_file() and (path.suffix.lower() == ".npz" or _is_table(path))
    return _readable((_file_rows if is_listing else unlabelled_rows)(path, reading), reading)


def _readable(rows: Rows, reading: Reading) -> Rows:
    """The rows, less any damaged images if they may be skipped."""
    if not (reading.skip_damaged and InputKind.of(rows.inputs) is InputKind.IMAGE_FILES):
        return rows
    faults = faults_of(list(zip(rows.files, rows.inputs, strict=True)))
    if all(faults):
        raise InputError(f"No image in {rows.name} can be read, such as {faults[0]}.")
    words = f"{counted(sum(map(bool, faults)), 'image')} that can't be read"
    return rows.without(np.array(faults) != "", f"{words}: {', '.join(filter(None, faults))}")


def holds_images(source: str) -> bool:
    """Whether a glance shows that a source holds images."""
    if source in _BUILT_IN or source.startswith("tfds:") or source.lower().endswith(_ARCHIVES):
        return True
    names = (x for _, _, files in os.walk(os.path.expanduser(source)) for x in files)
    return any(os.path.splitext(name)[1].lower() in ENDINGS for name in names)


def _existing(source: Location) -> Path:
    path = Path(source).expanduser()
    if not (source and os.path.exists(path) and os.access(path, os.R_OK)):
        raise InputError(
            f"There is no data file or folder {os.fspath(source)!r} to read. Give a folder of "
            "images, a table or an .npz file; or, to learn from, tfds:NAME, cifar100 or glyphs."
        )
    return path


def _file_rows(path: Path, reading: Reading) -> Rows:
    if path.suffix.lower() in {".zip", ".tar"}:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    return (_table_rows if _is_table(path) else npz_rows)(path, reading)


def _is_table(file: Path) -> bool:
    return file.suffix.lower() not in {*ENDINGS, ".npz"} and may_be_table(file)


def _table_rows(source: Any, reading: Reading) -> Rows:
    from metalearn.data.readers.tables import table_rows  # It loads Arrow.

    return table_rows(source, reading)
