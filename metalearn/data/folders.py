"""Finds the images in folders."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from metalearn.data.cache import cached_arrays
from metalearn.data.dataset import Dataset, class_names_from
from metalearn.data.images import ENDINGS, Shape, decode_images
from metalearn.errors import InputError, NoClassesError

_MADE_BY_ARCHIVERS = {"__MACOSX", "@eaDir"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}

logger = logging.getLogger(__name__)


def read_class_folders(root: Path, shape: Shape | None) -> Dataset:
    """The images of `list_class_folders`, decoded."""
    listed = list_class_folders(root)

    def decode() -> dict[str, np.ndarray]:
        return {"images": decode_images({str(file): file for file in listed.inputs}, shape)}

    subject, files = ("folder", str(root.resolve()), shape), (x.absolute() for x in listed.inputs)
    return replace(listed, inputs=cached_arrays(subject, files, decode)["images"])


def list_class_folders(root: Path) -> Dataset:
    """One class for each folder in `root`, or in the one folder that it wraps. Inputs are paths."""
    files, skipped = _find_images(root)
    parts = [file.relative_to(root).parts for file in files]
    depth = _class_depth(parts)
    classed = {file: own[depth] for file, own in zip(files, parts, strict=True) if own[depth + 1 :]}
    skipped["outside any class folder"] = len(files) - len(classed)
    if not any(len(own) == depth + 2 for own in parts):
        found = f", but they lie like {Path(*parts[-1])}" if parts else ""
        raise NoClassesError(
            f"{root} has no class folders of images{found}. Give a folder that holds one folder "
            "for each class, with that class's images in it."
        )
    folders, labels = np.unique(list(classed.values()), return_inverse=True)
    names = class_names_from([os.fsencode(folder) for folder in folders], str(root))
    parent = root.joinpath(*next(iter(classed)).relative_to(root).parts[:depth])
    splits = [name for name in folders if name.lower() in _SPLIT_NAMES]
    nested = [own[depth] for own in parts if own[depth + 2 :] and own[depth] in splits]
    if len(splits) > 1 and nested:
        raise InputError(
            f"{parent} holds the parts {', '.join(splits)}, which are not classes. Give the one "
            f"that holds a folder for each class, such as {parent / nested[-1]}."
        )
    _report(root, skipped)
    for folder in sorted(path for path in parent.iterdir() if path.is_dir()):
        if folder.name not in folders and not _is_hidden(folder.name):
            logger.warning("Skipped the folder %s, which holds no image.", folder)

    name = os.fsencode(root.resolve().name).decode(errors="replace")
    paths = np.array(list(classed), object)
    return Dataset(name, paths, labels.astype(np.int32), names, files=tuple(map(str, classed)))


def read_images(path: Path, shape: Shape) -> tuple[list[str], np.ndarray]:
    """The paths and pixels of the images of `list_images`."""
    named = {str(file): file for file in list_images(path)}
    return list(named), decode_images(named, shape)


def list_images(path: Path) -> np.ndarray:
    """The paths of one image file, or of all those in and below a folder."""
    files, skipped = _find_images(path) if path.is_dir() else ([path], Counter())
    if not files:
        raise InputError(f"{path} holds no file that ends in {', '.join(sorted(ENDINGS))}.")
    _report(path, skipped)
    return np.array(files, object)


def _find_images(root: Path) -> tuple[list[Path], Counter[str]]:
    """Image files in a fixed order, and how many other entries there are of each kind."""
    files: list[Path] = []
    skipped: Counter[str] = Counter()

    def visit(folder: Path, above: frozenset[Path]) -> None:
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if _is_hidden(path.name):
                skipped["hidden"] += 1
            elif path.is_dir() and path.resolve() not in above:
                visit(path, above | {path.resolve()})
            elif path.suffix.lower() in ENDINGS and (path.is_file() or not path.exists()):
                files.append(path)  # A broken link is kept, so that decoding names it.
            else:
                skipped[f"stray ({path.suffix.lower() or 'no ending'})"] += 1

    try:
        visit(root, frozenset({root.resolve()}))
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error
    return files, skipped


def _class_depth(parts: list[tuple[str, ...]]) -> int:
    """How many wrappers are around the class folders. A wrapper is alone, and holds folders."""
    depth = 0
    while True:
        inside = [own[depth:] for own in parts if own[depth + 1 :]]
        if len({own[0] for own in inside}) != 1 or all(len(own) == 2 for own in inside):
            return depth
        depth += 1


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _MADE_BY_ARCHIVERS


def _report(root: Path, skipped: Counter[str]) -> None:
    if total := skipped.total():
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted((+skipped).items()))
        logger.warning("Skipped %d file%s in %s: %s.", total, "s" if total > 1 else "", root, kinds)
