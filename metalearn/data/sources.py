"""Reads a data set from wherever the user keeps it."""

import os
from dataclasses import replace
from pathlib import Path

from metalearn.data.arrays import checked_dataset, read_npz
from metalearn.data.cifar100 import read_cifar100
from metalearn.data.dataset import Dataset
from metalearn.data.folders import list_class_folders, read_class_folders
from metalearn.data.glyphs import draw_glyphs
from metalearn.data.images import resize_images
from metalearn.data.prepared import read_prepared
from metalearn.errors import InputError

_BUILT_IN = ("glyphs", "cifar100")
_ARCHIVES = (".tar.gz", ".tgz")


def load_dataset(
    source: str | os.PathLike[str], *, image_shape: tuple[int, ...] | None = None
) -> Dataset:
    """Reads what `--data` names.

    Args:
        source: `glyphs`, `cifar100`, `tfds:NAME`, or the path of class folders, of an `.npz` file
            or of CIFAR-100's binary archive.
        image_shape: (height, width) or (height, width, channels) to bring images to. By default
            arrays keep their size, as do image files that share one of at most 96×96. Other files
            become 96×96.
    """
    if source == "glyphs":
        return resized(draw_glyphs(), image_shape)
    if source == "cifar100":
        return read_cifar100(None, image_shape)
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_prepared(source.removeprefix("tfds:"), image_shape)
    path = Path(source).expanduser()
    if source and os.path.isdir(path):
        return read_class_folders(path, image_shape)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(
            f"There is no data file or folder {os.fspath(source)!r} to read. "
            "Give class folders, an .npz file, tfds:NAME, cifar100 or glyphs."
        )
    if path.name.lower().endswith(_ARCHIVES):
        return read_cifar100(path, image_shape)
    if path.suffix.lower() in {".zip", ".tar"}:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    return resized(read_npz(path), image_shape)


def list_dataset(source: str | os.PathLike[str] | Dataset, side: int) -> Dataset:
    """A data set at its images' own sizes. Class folders aren't decoded: their inputs are paths.

    A set from TensorFlow Datasets can't wait, and is brought to `side`.
    """
    if isinstance(source, Dataset):
        return checked_dataset(source)
    if isinstance(source, str) and source.startswith("tfds:"):
        return load_dataset(source, image_shape=(side, side))
    if source and source not in _BUILT_IN and os.path.isdir(path := Path(source).expanduser()):
        return list_class_folders(path)
    return load_dataset(source)


def holds_images(source: str) -> bool:
    """Whether its name alone shows that a source holds images."""
    is_named = source in _BUILT_IN or source.startswith("tfds:")
    return (
        is_named or source.lower().endswith(_ARCHIVES) or os.path.isdir(os.path.expanduser(source))
    )


def resized(dataset: Dataset, shape: tuple[int, ...] | None) -> Dataset:
    """The data set with images of this shape, or as it is if that is None."""
    if shape is None:
        return dataset
    if dataset.inputs.ndim == 2:
        raise InputError(f"{dataset.name} holds feature vectors, where images are needed.")
    return replace(dataset, inputs=resize_images(dataset.inputs, shape))
