"""Reads a data set from wherever the user keeps it."""

import os
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from metalearn.data.dataset import Dataset
from metalearn.data.glyphs import draw_glyphs
from metalearn.errors import InputError


def load_dataset(source: str | os.PathLike[str]) -> Dataset:
    """The built-in `glyphs`, or an `.npz` file of `x`, `y` and optionally `class_names`."""
    if source == "glyphs":
        return draw_glyphs()
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no data file {str(path)!r}. Give an .npz file, or 'glyphs'.")
    arrays = _read_npz(path)
    inputs = _images(arrays["x"], path)
    labels, class_names = _classes(arrays["y"], arrays.get("class_names"), len(inputs), path)
    return Dataset(path.name, inputs, labels, class_names)


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    advice = "Write it with numpy.savez(path, x=images, y=labels), from arrays of numbers or text."
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or is cut short. {advice}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = list(archive)
            arrays = {key: archive[key] for key in ("x", "y", "class_names") if key in keys}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} can't be read ({error}). {advice}") from error
    if "x" not in arrays or "y" not in arrays:
        raise InputError(f"{path} must hold arrays 'x' and 'y', but holds {keys}. {advice}")
    return arrays


def _images(inputs: np.ndarray, path: Path) -> np.ndarray:
    if inputs.ndim == 3:
        inputs = inputs[..., None]
    if inputs.ndim != 4 or inputs.size == 0:
        raise InputError(
            f"'x' in {path} has shape {inputs.shape}. "
            "Give images as [examples, height, width] or [examples, height, width, channels]."
        )
    if inputs.dtype.kind == "f":
        inputs = inputs.astype(np.float32, copy=False)
        if not (finite := np.isfinite(inputs).all(axis=(1, 2, 3))).all():
            raise InputError(
                f"Image {finite.argmin()} in {path} holds NaN or infinity. Mend or remove it."
            )
        return inputs
    if inputs.dtype.kind not in "iu" or inputs.min() < 0 or inputs.max() > 255:
        raise InputError(
            f"'x' in {path} must hold floats, or integers from 0 to 255. Convert it to uint8."
        )
    return inputs.astype(np.uint8, copy=False)


def _classes(
    targets: np.ndarray, given_names: np.ndarray | None, count: int, path: Path
) -> tuple[np.ndarray, tuple[str, ...]]:
    if targets.shape not in {(count,), (count, 1)} or targets.dtype.kind not in "iuUS":
        raise InputError(
            f"'y' in {path} must hold one integer or name for each of the {count} images, "
            f"but is {targets.dtype} of shape {targets.shape}."
        )
    values, labels = np.unique(targets.ravel(), return_inverse=True)
    if given_names is not None and targets.dtype.kind in "iu":
        if given_names.ndim != 1 or values[0] < 0 or values[-1] >= len(given_names):
            raise InputError(
                f"'y' in {path} runs from {values[0]} to {values[-1]}, but 'class_names' has shape "
                f"{given_names.shape}. Labels must be positions in 'class_names', from 0."
            )
        values = given_names[values]
    names = tuple(
        (name.decode(errors="replace") if isinstance(name, bytes) else str(name)).strip()
        for name in values.tolist()
    )
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(f"Two classes in {path} are called {repeated[0]!r}. Rename one of them.")
    return labels.astype(np.int32), names
