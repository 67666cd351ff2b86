"""`metalearn embed`: saves a backbone's features of a user's images or texts."""

import logging
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.backbones import load_backbone
from metalearn.backbones.backbone import PREFIX, check_kind
from metalearn.data import Dataset
from metalearn.data.dataset import as_texts
from metalearn.data.readers.arrays import holds_texts
from metalearn.data.readers.images import ENDINGS, check_pictures
from metalearn.data.readers.loading import list_dataset, list_inputs
from metalearn.data.readers.options import Reading
from metalearn.data.readers.rows import Rows, announce
from metalearn.defaults import DEFAULT_TRUNK
from metalearn.encoders.backbone import backbone_for, features_of, note_cropping
from metalearn.errors import InputError, NoClassesError
from metalearn.files import appearing_whole, check_writable, local_path
from metalearn.runs.settings import only_reading

logger = logging.getLogger(__name__)


def embed(
    data: str | os.PathLike[str] | Dataset,
    *,
    trunk: str | None = None,
    out: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    crop: bool = True,
    **reading: Any,
) -> dict[str, np.ndarray]:
    """A pre-trained model's features of images or texts, as `metalearn embed` writes them.

    Args:
        data: What `--data` takes, one image, a folder of images with no classes, or a table of
            texts with or without labels.
        trunk: The model: `hf:NAME` on the Hugging Face hub, or `hf:FOLDER`. By default it is
            DINOv2-small for images, and MiniLM for texts.
        out: An `.npz` file to write. It replaces only a file that `embed` wrote.
        image_size: The side that images are resized to. By default the model's own.
        crop: Whether the model keeps only the middle of each image, as it was trained to.
        **reading: How files are read, such as `label_column`: see `metalearn.data.load_dataset`.

    Returns:
        Arrays by name. `x` holds the features, `files` each input's name, and `backbone` says what
            made them. If the data has them, `y` holds its class names or targets, `task` its
            natural tasks, `group` its groups, `order` its times, and `part` its own split.

    Raises:
        InputError: For a mistake in the data or the backbone, before any long work.
    """
    if not (trunk is None or (isinstance(trunk, str) and trunk.startswith(PREFIX))):
        raise InputError(f"embed needs a backbone, such as --trunk {DEFAULT_TRUNK}.")
    target = None if out is None else _checked_target(out)
    backbone = None if trunk is None else load_backbone(trunk, image_size=image_size, crop=crop)
    side, options = backbone.image_size if backbone else image_size or 224, only_reading(reading)
    listed = _listed(data, side, Reading.of(options | {"needs_texts": not side}))
    backbone = backbone or backbone_for(listed.inputs, None, image_size, crop)
    check_kind(backbone, listed.inputs)
    if backbone.image_size:
        check_pictures(listed.inputs)  # A refusal is the only message.
    announce(listed)
    note_cropping(backbone, listed.inputs)
    size = f"{backbone.image_size} pixels" if backbone.image_size else "its own length limit"
    size += ", uncropped" * bool(backbone.image_size and not crop)
    source = f"{trunk or PREFIX + backbone.name} at {size}, with digest {backbone.digest}"
    names = np.array(listed.files or list(map(str, range(len(listed.inputs)))))
    arrays = {"x": features_of(backbone, listed.inputs)[0], "files": names}
    arrays |= _columns(listed) if isinstance(listed, Dataset) else {}
    arrays["backbone"] = np.array(source)
    if target is not None:
        with appearing_whole(target) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    return arrays


def _listed(data: Any, side: int, reading: Reading) -> Dataset | Rows:
    if holds_texts(data) and all(isinstance(text, str) for text in data):
        return Rows(name="the call", inputs=as_texts(data))
    if not (isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in ENDINGS):
        try:
            return list_dataset(data, reading, (side, side) if side else None)
        except NoClassesError:
            logger.info("The data has no classes, so the features get no labels.")
    return list_inputs(data, reading)


def _columns(dataset: Dataset) -> dict[str, np.ndarray]:
    labels = np.array(dataset.class_names)[dataset.labels]
    columns = {"y": labels if dataset.targets is None else dataset.targets}
    if dataset.tasks is not None:
        columns["task"] = np.array(dataset.task_names)[dataset.tasks]
    design = {"group": dataset.groups, "order": dataset.order}
    columns |= {name: column for name, column in design.items() if column is not None}
    if dataset.split:
        part_of = {name: part for part, names in dataset.split._asdict().items() for name in names}
        columns["part"] = np.array([part_of[name] for name in columns.get("task", labels)])
    return columns


def _checked_target(out: str | os.PathLike[str]) -> Path:
    if (path := local_path(out).expanduser()).suffix.lower() != ".npz":
        raise InputError(f"--out must be a file that ends in .npz, not {os.fspath(out)!r}.")
    is_ours = zipfile.is_zipfile(path) and zipfile.Path(path, "backbone.npy").exists()
    if os.path.lexists(path) and not is_ours:
        raise InputError(f"{out} already exists. Remove it, or give another --out.")
    check_writable(path)
    return path
