"""Reads `.npz` files, and lays a data set out as one. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.data.dataset import Coded, Dataset, class_name, times
from metalearn.data.memory import check_memory, concatenated, read_array, read_header, spills
from metalearn.data.readers.arrays import checked_inputs, coded_labels, real_targets
from metalearn.data.readers.doubts import with_shared_ids
from metalearn.data.readers.names import PART_NAMES, part_named, plain
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.files import READ_ERRORS
from metalearn.text import listed

_INPUT_KEYS = ("x", "images", "features", "embeddings", "inputs", "data")
_LABEL_KEYS = ("y", "labels", "targets", "label")
_NAME_KEYS = ("files", "file_names", "filenames", "paths", "images", "ids")
_LEGACY_PARTS = ("train", "val", "valid", "test")
_WHOLE = ""
_ADVICE = "Write it with numpy.savez(path, x=inputs, y=labels), from arrays of numbers or text."

Header = tuple[tuple[int, ...], np.dtype]
Keys = dict[str, str]
"""One array's key in each part, by the part's own spelling."""


class _Archive:
    """An open file, which knows the arrays that were asked for, and the `sizes` of its parts."""

    def __init__(
        self, arrays: Any, headers: dict[str, Header], path: Path, reading: Reading
    ) -> None:
        self._arrays, self.headers, self.path = arrays, headers, path
        self.is_legacy = "parts" in reading.legacy
        self.unread = set(self.headers) - {"backbone"}
        self.ignored = reading.ignored(self.headers, path)
        self.sizes: dict[str, int] = {}

    @property
    def is_embedded(self) -> bool:
        """Whether `metalearn embed` wrote it."""
        shape, dtype = self.headers.get("backbone", ((), np.dtype(object)))
        return not shape and dtype.kind == "U"

    def read(self, key: str) -> np.ndarray:
        if self.headers[key][1].hasobject:
            raise ValueError("it holds Python objects, which are never unpickled")
        self.unread.discard(key)
        return read_array(self._arrays, key, among=_size_of(self.headers))

    def find(self, names: Sequence[str], *, text: bool | None = None) -> Keys:
        """The keys of the first of these arrays that the file holds, in either case."""
        keys = {
            plain(key): key
            for key, (_, dtype) in self.headers.items()
            if text in {None, dtype.kind in "US"} and key not in self.ignored
        }
        for name in map(plain, names):
            found = {_WHOLE: keys[name]} if name in keys else {}
            for part in _LEGACY_PARTS if self.is_legacy else PART_NAMES:
                if key := keys.get(f"{part}_{name}", keys.get(f"{name}_{part}")):
                    found[part] = key
            # Beside a training part, the array with no part is all of them together.
            is_all = self.is_legacy or "train" in map(PART_NAMES.get, found)
            if found:
                return {_WHOLE: found[_WHOLE]} if is_all and _WHOLE in found else found
        return {}


def npz_rows(path: Path, reading: Reading) -> Dataset:
    """A file's rows. An array with no part in its name is the training part."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not an .npz file, or is cut short. {_ADVICE} A table must end in .csv, "
            ".tsv, .txt, .xlsx, .jsonl or .parquet."
        )
    try:
        with zipfile.ZipFile(path) as members:
            names = (name for name in members.namelist() if name.endswith(".npy"))
            headers = {name.removesuffix(".npy"): _header(members, name) for name in names}
        if not spills(size := _size_of(headers)):
            check_memory(size, f"The arrays of {path}")
        with np.load(path, allow_pickle=False) as arrays:
            return _rows(_Archive(arrays, headers, path, reading), reading)
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(f"{path} can't be read ({error}). {_ADVICE}") from error


def _rows(archive: _Archive, reading: Reading) -> Dataset:
    path, (keys, inputs) = archive.path, _inputs(archive)
    archive.sizes = {part: archive.headers[key][0][0] for part, key in keys.items()}
    notes: tuple[str, ...] = ()
    was_images = inputs.ndim == 3 and "numbers" in reading.legacy
    if not (archive.is_legacy or was_images or reading.keeps_layout):
        inputs, notes = usual_layout(inputs)
    columns = _columns(archive, reading)
    files, parts = _row_names(archive, keys), _parts(archive)
    backbone = str(archive.read("backbone")) if archive.is_embedded else ""
    rows = Dataset.unlabelled(
        path.name,
        checked_inputs(inputs, path.name),
        backbone=backbone,
        files=files,
        parts=parts.texts(),
        lacking=f"{path} must hold arrays 'x' and 'y', 'images' and 'labels', or 'x_train' and "
        f"'y_train', but holds {listed(archive.headers)}. Name the labels with "
        f"--label-column. {_ADVICE}",
        left_out=(f"the arrays {listed(sorted(archive.unread))}",) if archive.unread else (),
        notes=notes,
    )
    if not reading.needs_labels:
        return rows
    unused = {
        key: Coded.of(archive.read(key).tolist())
        for key in sorted(archive.unread - set(archive.ignored))
        if archive.headers[key][0] == (len(inputs),) and archive.headers[key][1].kind in "iuUS"
    }
    return with_shared_ids(replace(rows, **columns), unused)


def npz_arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    """A data set's arrays, under the keys that `npz_rows` reads."""
    names = dataset.files or list(map(str, range(len(dataset.inputs))))
    arrays = {"x": dataset.inputs, "files": np.array(names), "backbone": np.array(dataset.backbone)}
    labels = Coded(dataset.labels, dataset.class_names).texts()
    if dataset.class_names:
        arrays["y"] = labels if dataset.targets is None else dataset.targets
    if dataset.tasks is not None:
        arrays["task"] = Coded(dataset.tasks, dataset.task_names).texts()
    design = {"group": dataset.groups, "order": dataset.order, "subject": dataset.shared_ids}
    arrays |= {name: column for name, column in design.items() if column is not None}
    if dataset.split:
        part_of = {name: part for part, names in dataset.split._asdict().items() for name in names}
        arrays["part"] = np.array([part_of[name] for name in arrays.get("task", labels)])
    return arrays


def usual_layout(inputs: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Vectors as rows and channels last, with a note if that took a change or is in doubt."""
    shape = "×".join(map(str, inputs.shape[1:]))
    if inputs.ndim in {3, 4} and sum(size != 1 for size in inputs.shape[1:]) <= 1:
        return inputs.reshape(len(inputs), -1), (f"Its rows of {shape} are taken as vectors.",)
    if inputs.ndim != 4:
        return inputs, ()
    first, _, last = inputs.shape[1:]
    if first in {1, 3} and last > 4:
        return inputs.transpose(0, 2, 3, 1), (f"Its rows of {shape} have their channels first.",)
    if last > 4:
        doubt = (
            f"Its rows of {shape} are taken as images with {last} channels. If they are volumes, "
            "or have their channels first, that is wrong: give vectors, or put the channels last."
        )
        return inputs, (doubt,)
    return inputs, ()


def _inputs(archive: _Archive) -> tuple[Keys, np.ndarray]:
    """A file's only array is its inputs, whatever its name."""
    path, keys = archive.path, archive.find(_INPUT_KEYS, text=False)
    if not keys and len(archive.headers) == 1:
        keys = {_WHOLE: next(iter(archive.headers))}
    if not keys:
        raise InputError(
            f"{path} must hold an array 'x' of inputs, but holds {listed(archive.headers)}. "
            f"{_ADVICE}"
        )
    inputs = [archive.read(key) for key in keys.values()]
    if len({(x.dtype, x.shape[1:]) for x in inputs}) > 1 or not inputs[0].ndim:
        raise InputError(f"{listed(keys.values())} in {path} need rows of one shape and dtype.")
    return keys, inputs[0] if len(inputs) == 1 else concatenated(inputs)


def _columns(archive: _Archive, reading: Reading) -> dict[str, Any]:
    """Any `labels` or `targets`, and any `tasks`, `groups` and `order`."""

    def find(field: str, usual: Sequence[str]) -> Keys:
        if wanted := getattr(reading, field):
            if found := archive.find([wanted]):
                return found
            reading.column(field, archive.headers, archive.path)  # It raises, unless it is a run's.
        return archive.find(usual)

    outcomes = find("target_column" if reading.target_column else "label_column", _LABEL_KEYS)
    tasks = {} if archive.is_legacy else find("task_column", ["task"])
    groups, order = (
        find(f"{x}_column", [x] if archive.is_embedded else []) for x in ("group", "order")
    )
    if not reading.needs_labels:
        keys = (key for found in (outcomes, tasks, groups, order) for key in found.values())
        archive.unread -= {*keys, "class_names"}
        return {}
    columns: dict[str, Any] = {}
    if outcomes and reading.target_column:
        columns["targets"] = _numbers(real_targets, archive, outcomes)
    elif outcomes:
        names = archive.find(["class_names"])
        columns["labels"], columns["class_names"] = _coded(archive, outcomes, names)
    # One word, such as "classification", says what kind of task it is.
    if tasks and (reading.task_column or all(archive.headers[x][0] for x in tasks.values())):
        columns["tasks"], columns["task_names"] = _coded(archive, tasks, {})
    if groups:
        columns["groups"] = _coded(archive, groups, {}).texts()
    if order:
        columns["order"] = _numbers(times, archive, order)
    return columns


def _parts(archive: _Archive) -> Coded:
    """From the inputs' keys, or else from an array that names each row's part."""
    sizes = archive.sizes
    parts = [PART_NAMES.get(part, "train") for part, size in sizes.items() for _ in range(size)]
    key = archive.find(["part", "split"], text=True).get(_WHOLE)
    if key and len(sizes) == 1 and not archive.is_legacy:
        named = [part_named(text) for text in archive.read(key).astype(str).ravel()]
        if len(named) == len(parts) and all(named):
            return Coded.of(named)
        archive.unread.add(key)
    return Coded.of(parts)


def _coded(archive: _Archive, keys: Keys, names: Keys) -> Coded:
    """All parts are coded at once, so that integers keep their order. One may lack its array."""
    sizes, name = archive.sizes, archive.path.name
    arrays = {part: archive.read(keys[part]) for part in sizes if part in keys}
    for part, values in arrays.items():
        if values.shape[:1] != (sizes[part],):
            raise InputError(
                f"{keys[part]!r} in {name} must have a row for each of the {sizes[part]} examples, "
                f"but has shape {values.shape}."
            )
    codes = np.full(sum(sizes.values()), -1, np.int32)
    if not arrays:
        return Coded(codes, ())
    if names.keys() - {_WHOLE}:  # Each part has its own list of names.
        for part, values in arrays.items():
            key = names.get(part, names.get(_WHOLE))
            own = coded_labels(values, archive.read(key) if key else None, len(values), name)
            arrays[part] = own.texts()
    values = np.concatenate(list(arrays.values()))
    given = archive.read(names[_WHOLE]) if _WHOLE in names else None
    found = coded_labels(values, given, len(values), name)
    codes[np.repeat([part in keys for part in sizes], list(sizes.values()))] = found.codes
    return Coded(codes, found.names)


def _numbers(checked: Callable[..., np.ndarray], archive: _Archive, keys: Keys) -> np.ndarray:
    name = archive.path.name
    parts = (
        checked(archive.read(keys[part]), size, name) if part in keys else [np.nan] * size
        for part, size in archive.sizes.items()
    )
    return np.concatenate(list(parts))


def _row_names(archive: _Archive, inputs: Keys) -> tuple[str, ...]:
    keys, sizes = archive.find(_NAME_KEYS, text=True), archive.sizes
    if all(part in keys and archive.headers[keys[part]][0] == (sizes[part],) for part in sizes):
        return tuple(class_name(x) for part in sizes for x in archive.read(keys[part]).tolist())
    if len(sizes) == 1:
        return ()
    return tuple(f"{inputs[part]}[{row}]" for part in sizes for row in range(sizes[part]))


def _header(members: zipfile.ZipFile, name: str) -> Header:
    with members.open(name) as member:
        shape, _, dtype = read_header(member)
    return shape, dtype


def _size_of(headers: dict[str, Header]) -> int:
    return sum(_size_in_memory(*header) for header in headers.values())


def _size_in_memory(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """All but integer images become float32."""
    stays_bytes = len(shape) > 2 and dtype.kind in "iu"
    return math.prod(shape) * max(dtype.itemsize, 1 if stays_bytes else 4)
