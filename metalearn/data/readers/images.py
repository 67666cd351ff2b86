"""Turns image files of any size and kind into one array, as a viewer would show them."""

import io
import logging
import math
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from metalearn.data.dataset import InputKind
from metalearn.data.memory import check_memory, spilled
from metalearn.errors import InputError
from metalearn.text import counted

MAX_PIXELS, _PILLOWS_DEFAULT = 250_000_000, 89_478_485
DEFAULT_SIDE = 96
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM")
_TURNED = {5, 6, 7, 8}
"""The EXIF orientations that swap height and width."""
_PHOTOMETRIC = ExifTags.Base.PhotometricInterpretation
_NAMED = 5
_NARROW = 4096
"""A 16-bit image whose levels span less than this, as a 12-bit one's do, keeps 16 in 8 bits."""

logger = logging.getLogger(__name__)

Shape = tuple[int, ...]
Files = Sequence[tuple[str, Path | bytes]]
"""Each image's name, and its file or that file's content."""
Found = TypeVar("Found")


def decode_images(files: Files, shape: Shape | None = None) -> np.ndarray:
    """[images, height, width, channels] bytes.

    `shape` is (height, width), or (height, width, channels). By default the images keep their size
    if they share one of at most 96×96, and have one channel if all are grey.
    """
    shape = _completed(shape, set(check_files(files)))
    if (images := spilled((len(files), *shape), np.uint8)) is None:
        _check_size(len(files), shape)
        images = np.empty((len(files), *shape), np.uint8)

    def decode(row: int, image: Image.Image) -> bool:
        image.draft(None, (2 * max(shape[:2]),) * 2)  # A JPEG is quicker to read at a fraction.
        shown, is_narrow = _as_shown(image, stretches=False)
        images[row] = _fitted(shown, shape)
        return is_narrow

    if narrow := sum(_for_each(files, decode)):
        logger.warning(
            "%s of 16 bits will have at most 16 grey levels in 8. Give them as floats in an "
            ".npz file, or use an hf: trunk, which stretches their levels.",
            counted(narrow, "image"),
        )
    return images


def check_files(files: Files) -> list[Shape]:
    """Their shapes, from only their headers. It names those that are no image or are too large."""
    return _for_each(files, lambda row, image: _own_shape(image))


def faults_of(files: Files) -> list[str]:
    """Decodes each image. It gives the name and the cause of one that fails, and else nothing."""
    return [fault for _, fault in _attempted(files, lambda row, image: _as_shown(image)[1])]


def read_bytes(file: Path | bytes) -> bytes:
    if isinstance(file, bytes):
        return file
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}.") from error


def picture_of(name: str, content: bytes, **levels: bool) -> Image.Image:
    """One image at its own size, as a viewer would show it. `levels` are for `_as_shown`."""
    return _for_each([(name, content)], lambda row, image: _as_shown(image, **levels)[0].copy())[0]


def check_pictures(images: np.ndarray) -> None:
    """Refuses an array that a backbone can't read. Files are checked when they are opened."""
    if InputKind.of(images) is not InputKind.IMAGE_FILES:
        as_pictures(images[:1])


def as_pictures(images: np.ndarray) -> list[Image.Image]:
    """An array's grey or RGB images, of bytes or of floats from 0 to 1."""
    if images.ndim != 4 or images.shape[3] not in {1, 3}:
        raise InputError(
            f"A backbone reads [examples, height, width, 1 or 3] images, not rows of shape "
            f"{images.shape[1:]}. Feature vectors need no --trunk."
        )
    if images.dtype != np.uint8:
        if images.min() < 0 or images.max() > 1:
            raise InputError("A backbone reads images of uint8, or of floats from 0 to 1.")
        images = np.rint(255 * images).astype(np.uint8)
    return [Image.fromarray(x[..., 0] if x.shape[2] == 1 else x) for x in images]


def resize_images(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Images of bytes or floats at another size and, if `shape` says so, grey or in colour."""
    height, width, channels = (*shape, images.shape[3])[:3]
    if channels != images.shape[3] and not {channels, images.shape[3]} <= {1, 3}:
        raise InputError(
            f"These images have {images.shape[3]} channels, and {channels} are needed. "
            "Give them as [examples, height, width, channels]."
        )
    if images.shape[1:] == (height, width, channels):
        return images
    _check_size(len(images), (height, width, channels, images.itemsize))
    if images.dtype == np.uint8 and images.shape[3] in {1, 3}:
        pictures = (as_pictures(image[None])[0] for image in images)
        return np.stack([_fitted(picture, (height, width, channels)) for picture in pictures])
    if channels < images.shape[3]:
        images = images @ np.array([[0.299], [0.587], [0.114]], np.float32)
    resized = np.empty((len(images), height, width, channels), images.dtype)
    for row, channel in np.ndindex(len(images), channels):
        plane = Image.fromarray(images[row, :, :, channel % images.shape[3]])
        plane = plane.resize((width, height), Image.Resampling.BICUBIC)
        # Bicubic weights overshoot at edges.
        resized[row, :, :, channel] = np.asarray(plane).clip(images[row].min(), images[row].max())
    return resized


def _for_each(files: Files, action: Callable[[int, Image.Image], Found]) -> list[Found]:
    """Opens each image for `action`, and names those that fail."""
    results = _attempted(files, action)
    if failures := [fault for _, fault in results if fault]:
        more = f", and {len(failures) - _NAMED} more" if len(failures) > _NAMED else ""
        count = f" {len(failures)} of {len(files)} images:" if len(files) > 1 else ""
        raise InputError(
            f"Can't read{count} {'; '.join(failures[:_NAMED])}{more}. Replace or remove them, or "
            "give --skip-damaged."
        )
    return [found for found, _ in results]


def _attempted(files: Files, action: Callable[[int, Image.Image], Found]) -> list[tuple[Any, str]]:
    """For each image, what `action` gave, or else its name and why that failed."""
    formats = _readable_formats()

    def attempt(row: int) -> tuple[Any, str]:
        name, file = files[row]
        try:
            # Given a path, Pillow maps the file into memory, and then garbles a turned TIFF.
            with (
                io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as source,
                Image.open(source, formats=formats) as image,
            ):
                if image.width * image.height > MAX_PIXELS:
                    size = f"{image.width}×{image.height}"
                    raise InputError(f"{size} is above the limit of {MAX_PIXELS:,} pixels")
                return action(row, image), ""
        except MemoryError:
            raise
        except Exception as error:  # Pillow has no one error for a damaged file.
            return None, f"{name} ({_cause(error)})"

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(attempt, range(len(files))))


@cache
def _readable_formats() -> list[str]:
    from pi_heif import register_heif_opener

    if Image.MAX_IMAGE_PIXELS == _PILLOWS_DEFAULT:  # It refuses some phones' photographs.
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    Image.init()
    register_heif_opener(thumbnails=False)
    return [name for name in _FORMATS if name in Image.OPEN]


def _cause(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "damaged, or not an image"
    if isinstance(error, InputError):
        return str(error)
    return getattr(error, "strerror", None) or f"damaged: {error}"


def _own_shape(image: Image.Image) -> Shape:
    width, height = image.size
    # Only a small image can keep its size, and finding a PNG's orientation decodes it.
    # Pillow gives a TIFF's size as it is shown.
    may_turn = width != height and max(width, height) <= DEFAULT_SIDE and image.format != "TIFF"
    if may_turn and image.getexif().get(ExifTags.Base.Orientation) in _TURNED:
        width, height = height, width
    return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3


def _completed(shape: Shape | None, own_shapes: set[Shape]) -> Shape:
    sizes = {own[:2] for own in own_shapes}
    if shape is None:
        keeps = len(sizes) == 1 and max(max(sizes)) <= DEFAULT_SIDE
        shape = sizes.pop() if keeps else (DEFAULT_SIDE, DEFAULT_SIDE)
    if shape[2:] not in {(), (1,), (3,)}:
        raise InputError(f"Image files give 1 or 3 channels, not {shape[2]}. Give an .npz file.")
    return (*shape, max(own[2] for own in own_shapes))[:3]


def _check_size(count: int, shape: Sequence[int]) -> None:
    what = f"{count:,} images of {shape[0]}×{shape[1]}"
    check_memory(count * math.prod(shape), what, "Use fewer images, or a smaller --image-size.")


def _as_shown(
    image: Image.Image, *, stretches: bool = True, is_complete: bool = True
) -> tuple[Image.Image, bool]:
    """Upright, in eight bits a channel and on white; and whether its levels were narrow.

    Unless it `is_complete`, it takes Pillow's word for 16-bit colour and for which end is white.
    """
    low_bytes = _low_bytes(image) if is_complete else None
    is_negative = is_complete and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
    _load_upright(image)
    if image.mode[0] in "IF":  # Pillow would clip these, and not scale them.
        values, white = np.asarray(image, np.float32), 65535 if _is_16_bit(image) else 1
        if not 0 <= values.min() <= values.max() <= white:
            raise InputError("its 32-bit values aren't from 0 to 1, so its white is unknown")
        values = white - values if is_negative else values
        is_narrow = _is_16_bit(image) and 0 < np.ptp(values) < _NARROW
        shown = _stretched(values) if stretches and is_narrow else _in_bytes(values, white)
        return shown, bool(is_narrow)
    is_narrow = False
    if low_bytes and np.ptp(high := np.asarray(image)[..., :3]) <= _NARROW // 256:
        values = np.float32(256) * high + np.asarray(_load_upright(low_bytes))[..., :3]
        if (is_narrow := 0 < np.ptp(values) < _NARROW) and stretches:
            image = Image.merge(image.mode, (*_stretched(values).split(), *image.split()[3:]))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image, is_narrow


def _load_upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # Once it has turned the image, it may fail to rewrite an odd tag.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _low_bytes(image: Any) -> Image.Image | None:
    """Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it keeps the low."""
    layouts = [(x.args,) if isinstance(x.args, str) else x.args or ("",) for x in image.tile]
    if not (found := layouts and re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(layouts[0][0]))):
        return None
    swapped, low = found[1] + ("L" if found[2] == "B" else "B"), Image.open(image.fp)
    low.tile = [x._replace(args=(swapped, *y[1:])) for x, y in zip(low.tile, layouts, strict=True)]
    return low


def _is_16_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _stretched(values: np.ndarray) -> Image.Image:
    return _in_bytes(values - values.min(), np.ptp(values))


def _in_bytes(values: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray(np.rint(255 * values / white).astype(np.uint8))


def _fitted(image: Image.Image, shape: Shape) -> np.ndarray:
    height, width, channels = shape
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)
