"""Reads a data set from wherever the user keeps it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from metalearn.data.cache import cached_arrays
from metalearn.data.dataset import Dataset, InputKind
from metalearn.data.readers.arrays import checked_dataset, dataset_from_arrays
from metalearn.data.readers.cifar100 import read_cifar100
from metalearn.data.readers.folders import folder_rows, unlabelled_rows
from metalearn.data.readers.glyphs import draw_glyphs
from metalearn.data.readers.images import ENDINGS, Shape, decode_images, resize_images
from metalearn.data.readers.labelling import labelled, without_small
from metalearn.data.readers.npz import npz_rows
from metalearn.data.readers.options import Parts, Reading
from metalearn.data.readers.rows import Rows, announce
from metalearn.data.readers.table_files import is_data_frame, is_json_lines, is_table
from metalearn.data.readers.tfds import read_prepared
from metalearn.errors import InputError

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
        text_column: The column of texts, if a table has several, or has numbers too.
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
        dataset = dataset_from_arrays(*source)
    elif is_data_frame(source):
        dataset = labelled(_table_rows(source, reading), reading)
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
        dataset = labelled(
            folder_rows(path, reading) if path.is_dir() else _file_rows(path, reading), reading
        )
    columns = {"task_column": dataset.tasks, "target_column": dataset.targets}
    columns |= {"group_column": dataset.groups, "order_column": dataset.order}
    for field, column in columns.items():
        if getattr(reading, field) and column is None and field not in reading.inherited:
            raise InputError(
                f"{dataset.name} has no columns. Leave out --{field.replace('_', '-')}."
            )
    return without_small(dataset, reading)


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
        return _table_rows(source, reading)
    path = _existing(source)
    if path.is_file() and (is_table(path) or is_json_lines(path) or path.suffix.lower() == ".npz"):
        return _file_rows(path, reading)
    return unlabelled_rows(path, reading)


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
    return (_table_rows if is_table(path) or is_json_lines(path) else npz_rows)(path, reading)


def _table_rows(source: Any, reading: Reading) -> Rows:
    from metalearn.data.readers.tables import table_rows  # It loads Arrow.

    return table_rows(source, reading)
