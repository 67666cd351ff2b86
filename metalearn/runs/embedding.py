"""`metalearn embed`: saves a backbone's features of a user's images or texts."""

import logging
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metalearn.errors import InputError, NoClassesError
from metalearn.files import appearing_whole, check_writable, local_path
from metalearn.reading import checked_options

if TYPE_CHECKING:
    import numpy as np

    from metalearn.data import Dataset
    from metalearn.data.readers.options import Reading

logger = logging.getLogger(__name__)


def embed(
    data: Any,
    *,
    trunk: str | None = None,
    out: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    crop: bool = True,
    bfloat16: bool = False,
    **reading: Any,
) -> "dict[str, np.ndarray]":
    """A pre-trained model's features of images or texts, as `metalearn embed` writes them.

    Args:
        data: An image, a folder of images or a table of texts, with or without classes; or whatever
            else `run` takes.
        trunk: The pre-trained model (backbone): `hf:NAME` on the Hugging Face hub, or `hf:FOLDER`.
            By default it is DINOv2-small for images, and MiniLM for texts.
        out: An `.npz` file to write. It replaces only a file that `embed` wrote.
        image_size: The side that images are resized to, by default the model's own. Smaller is
            faster, and less accurate.
        crop: Whether the model keeps only the middle of each image, as it was trained to.
        bfloat16: Whether the model multiplies in that type, which is faster on recent hardware.
        **reading: How files are read, such as `label_column`.

    Returns:
        Arrays by name. `x` holds the features, `files` each input's name, and `backbone` says what
            made them. If the data has them, `y` holds its class names or targets, `task` its
            natural tasks, `group` its groups, `order` its times, and `part` its own split.

    Raises:
        InputError: For a mistake in the data or the backbone, before any long work.
    """
    # `metalearn --help` reads this signature, and must not wait for these.
    import numpy as np

    from metalearn.data.readers.announcing import announce
    from metalearn.data.readers.images import check_pictures
    from metalearn.data.readers.npz import npz_arrays
    from metalearn.data.readers.options import Reading
    from metalearn.encoders import backbone as models

    if not (trunk is None or (isinstance(trunk, str) and trunk.startswith(models.PREFIX))):
        raise InputError(f"embed needs a backbone, such as --trunk {models.DEFAULT_TRUNK}.")
    target = None if out is None else _checked_target(out)
    choice = models.BackboneChoice(trunk, image_size, crop, bfloat16)
    backbone = choice.load(trunk) if trunk else None
    side = backbone.image_size if backbone else image_size or 224
    listed = _listed(data, side, Reading(**checked_options(reading), needs_texts=not side))
    backbone = backbone or choice.load_for(listed.inputs)
    models.check_kind(backbone, listed.inputs)
    size = "its own length limit"
    if backbone.image_size:
        check_pictures(listed.inputs)  # A refusal is the only message.
        size = f"{backbone.image_size} pixels{'' if crop else ', uncropped'}"
    size += " in bfloat16" if bfloat16 else ""
    announce(listed)
    models.note_cropping(backbone, listed.inputs)
    source = f"{trunk or models.PREFIX + backbone.name} at {size}, with digest {backbone.digest}"
    arrays = npz_arrays(replace(models.embedded(backbone, listed), backbone=source))
    if target is not None:
        with appearing_whole(target) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    return arrays


def _listed(data: Any, side: int, reading: "Reading") -> "Dataset":
    """The data with its classes, if it has any."""
    from metalearn.data.readers.arrays import holds_texts
    from metalearn.data.readers.loading import list_dataset, list_inputs
    from metalearn.data.readers.names import is_image

    if not (holds_texts(data) or (isinstance(data, str | os.PathLike) and is_image(Path(data)))):
        try:
            return list_dataset(data, reading, (side, side) if side else None)
        except NoClassesError:
            logger.info("The data has no classes, so the features get no labels.")
    return list_inputs(data, reading)


def _checked_target(out: str | os.PathLike[str]) -> Path:
    if (path := local_path(out).expanduser()).suffix.lower() != ".npz":
        raise InputError(f"--out must be a file that ends in .npz, not {os.fspath(out)!r}.")
    is_ours = zipfile.is_zipfile(path) and zipfile.Path(path, "backbone.npy").exists()
    if os.path.lexists(path) and not is_ours:
        raise InputError(f"{out} already exists. Remove it, or give another --out.")
    check_writable(path)
    return path
