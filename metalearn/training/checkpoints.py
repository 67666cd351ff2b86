"""Checkpoints that carry a format version and a digest of their arrays."""

import errno
import hashlib
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metalearn.errors import DamagedError, InputError
from metalearn.files import local_path
from metalearn.tasks import PyTree, map_task_rows, named_leaves
from metalearn.training.hosts import is_key, on_first_host, without_keys
from metalearn.training.mapping import gathered

FORMAT = 1
_EXTRA, _POSITIONS = "#extra", "#positions"
"""JSON is stored as one more array, so that the digest covers it."""
_SECONDS_FOR_OTHER_READS = 0.2
_OVERHEAD = 2**18
_LOST_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)

_Shapes = dict[str, list[Any]]
"""Each array's shape and dtype, by its path in the pytree."""

logger = logging.getLogger(__name__)


class Checkpoints:
    """A folder of Orbax checkpoints of a loop's state, by step.

    Orbax restores a flipped bit or another dtype without a word, so each checkpoint also holds a
    manifest that every restore is checked against. One run may write to a folder at a time.

    A checkpoint holds whole arrays, so any number of devices can restore it. With several
    processes, all of them call each method, and the first alone touches the files.

    Args:
        folder: Where they are kept. The first save creates it.
        keep: How many of the newest are kept. None keeps all. With 1, a damaged one has no other
            to fall back on.
    """

    def __init__(self, folder: str | os.PathLike[str], keep: int | None = 2) -> None:
        if keep is not None and keep < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}.")
        self.folder, self.keep = local_path(folder).resolve(), keep

    @on_first_host
    def steps(self) -> list[int]:
        """The steps whose save was completed, oldest first."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, step: int, state: PyTree, extra: Any = None, *, positions: Any = None) -> None:
        """Writes a state. A kill, or a full disk and its `OSError`, leaves earlier ones whole.

        Args:
            step: The number of steps done. It must be above the last one saved.
            state: Any pytree of arrays, random keys and Python numbers.
            extra: Anything that JSON can hold, for `extra` to give back.
            positions: `train` gives these: where each process's batches stood.
        """
        arrays = named_leaves(gathered(without_keys(state)))
        if others := [name for name, array in arrays.items() if array.dtype.kind in "OSUT"]:
            raise TypeError(f"The state's {others[0]} is no array or number. Save it in `extra`.")
        for name, value in {_EXTRA: extra, _POSITIONS: positions}.items():
            if value is not None:
                arrays[name] = np.frombuffer(json.dumps(value).encode(), np.uint8)
        self._write(int(step), arrays)

    def extra(self, step: int | None = None) -> Any:
        """What `save` was given as `extra`, or None. By default, at the step that is restored."""
        return self._json(_EXTRA, step)

    def _positions(self, step: int) -> list[str] | None:
        """Where each process's batches stood, if `train` saved this step."""
        return self._json(_POSITIONS, step) if step in self.steps() else None

    def _json(self, name: str, step: int | None) -> Any:
        arrays: Any = (self._read_newest(step) or (0, {}))[1]
        return json.loads(arrays[name].tobytes()) if name in arrays else None

    @on_first_host
    def _write(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        import orbax.checkpoint as ocp

        if (steps := self.steps()) and step <= steps[-1]:
            raise ValueError(f"{self.folder} is at step {steps[-1]}, so it can't save step {step}.")
        manifest = {"format": FORMAT, "arrays": _describe(arrays), "digest": _digest(arrays)}
        items: dict[str, Any] = {"manifest": ocp.args.JsonSave(manifest)}
        if stored := _storable(arrays):
            items["state"] = ocp.args.StandardSave(stored)
        try:
            self._try_for_room(sum(array.nbytes for array in arrays.values()) + _OVERHEAD)
            with self._manager(writing=True) as manager:
                manager.save(step, args=ocp.args.Composite(**items))
        except (OSError, ValueError) as error:
            # TensorStore reports the system's errors as ValueError.
            cause = _system_fault(error) or OSError(errno.EIO, f"The write failed ({error})")
            raise OSError(cause.errno, cause.strerror, str(self.folder / str(step))) from error
        for old in self.steps()[: -self.keep] if self.keep else ():
            shutil.rmtree(self.folder / str(old))

    def restore(self, template: PyTree, step: int | None = None) -> tuple[int, PyTree] | None:
        """The newest whole checkpoint as `(step, state)`, or None if there is no checkpoint.

        Damaged checkpoints after the one returned are renamed to `STEP.damaged`, with a warning.

        Args:
            template: A state such as `init` gives, for its structure, shapes, dtypes and devices.
                NumPy leaves come back as NumPy, and Python numbers as Python numbers.
            step: That of an older checkpoint, to restore in place of the newest.

        Raises:
            InputError: If all are damaged, or one has a newer format or fits another template.
            OSError: If the files can't be read just now. Nothing is renamed.
        """
        if (newest := self._read_newest(step)) is None:
            return None
        step, arrays = newest
        without_spare_rows = map_task_rows(
            lambda leaf, count, axis: jax.ShapeDtypeStruct(
                (*leaf.shape[:axis], count, *leaf.shape[axis + 1 :]), leaf.dtype
            ),
            template,
        )
        arrays = _fitted(arrays, named_leaves(without_spare_rows), self.folder / str(step))
        leaves = [_like(leaf, arrays[name]) for name, leaf in named_leaves(template).items()]
        return step, jax.tree.unflatten(jax.tree.structure(template), leaves)

    @on_first_host
    def _read_newest(self, only: int | None = None) -> list[Any] | None:
        if only is not None:
            if only not in (steps := self.steps()):
                raise InputError(f"{self.folder} has no step {only}. It has {steps}.")
            return [only, self._read_or_find_damage(only)]
        damaged: dict[int, Exception] = {}
        for step in reversed(self.steps()):
            try:
                arrays = self._read_or_find_damage(step)
            except DamagedError as error:
                damaged[step] = error
                continue
            for newer in damaged:
                logger.warning(
                    "Checkpoint %s is damaged. Using step %d.", self.folder / str(newer), step
                )
                aside = self.folder / f"{newer}.damaged"
                shutil.rmtree(aside, ignore_errors=True)
                (self.folder / str(newer)).rename(aside)
            return [step, arrays]
        if damaged:
            raise DamagedError(
                f"Every checkpoint in {self.folder} is damaged. "
                "Restore the folder from a backup, or start again in a new one."
            ) from damaged[max(damaged)]
        return None

    def _read_or_find_damage(self, step: int) -> dict[str, np.ndarray]:
        """Orbax has no one error for damage, and can hide the system's.

        So a checkpoint is damaged only if it fails twice, while its files can be read.
        """
        folder = self.folder / str(step)
        for _ in range(2):
            try:
                return self._read(step)
            except (InputError, MemoryError):
                raise
            except Exception as error:
                if fault := _system_fault(error):
                    raise OSError(fault.errno, fault.strerror, str(folder)) from error
                failure = error
            for path in filter(Path.is_file, folder.rglob("*")):
                path.read_bytes()
        raise DamagedError(f"{folder} is damaged.") from failure

    def _read(self, step: int) -> dict[str, np.ndarray]:
        import orbax.checkpoint as ocp

        path = self.folder / str(step)
        manifest = json.loads((path / "manifest" / "metadata").read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade metalearn. If no newer release wrote it, it is damaged: remove it."
            )
        arrays = {name: np.empty(*spec) for name, spec in manifest["arrays"].items()}
        if stored := _storable(arrays):
            with self._manager(writing=False) as manager, _quiet_after_failure():
                wanted = ocp.args.Composite(state=ocp.args.StandardRestore(stored))
                restored = manager.restore(step, args=wanted)["state"]
            arrays |= {name: restored[str(i)] for i, name in enumerate(arrays) if str(i) in stored}
        if _digest(arrays) != manifest["digest"]:
            raise ValueError("The arrays don't match their digest.")
        return arrays

    def _try_for_room(self, size: int) -> None:
        """On a full disk Orbax fails noisily, in several threads, and leaves its files behind."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if hasattr(os, "posix_fallocate"):
            with tempfile.TemporaryFile(dir=self.folder) as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, size)
                except OSError as error:
                    if error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
                        raise

    def _manager(self, *, writing: bool) -> Any:
        import orbax.checkpoint as ocp

        alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False,
            create=False,
            cleanup_tmp_directories=writing,
            multiprocessing_options=alone,
        )
        manifest = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
        state = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        handlers.add("manifest", ocp.args.JsonSave, manifest)
        handlers.add("state", ocp.args.StandardSave, state)
        handlers.add("state", ocp.args.StandardRestore, state)
        return ocp.CheckpointManager(self.folder, options=options, handler_registry=handlers)


def saved_arrays(folder: Path) -> dict[str, np.ndarray] | None:
    """The arrays of the newest whole checkpoint by their paths, or None. It needs no template."""
    newest = Checkpoints(folder)._read_newest()
    return None if newest is None else newest[1]


@contextmanager
def _quiet_after_failure() -> Iterator[None]:
    """When one of Orbax's reads fails, each other one prints that its event loop is closed."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if lost.exc_type is RuntimeError else report(lost)
    try:
        yield
    except Exception:
        time.sleep(_SECONDS_FOR_OTHER_READS)
        raise
    finally:
        sys.unraisablehook = report


def _fitted(arrays: dict[str, Any], leaves: dict[str, Any], path: Path) -> dict[str, np.ndarray]:
    """A checkpoint's arrays, if they are those of a template's leaves."""
    arrays = {name: x for name, x in arrays.items() if name not in {_EXTRA, _POSITIONS}}
    arrays = _migrated(arrays, leaves)
    for name, leaf in leaves.items():
        if is_key(leaf):
            leaves[name] = jax.eval_shape(jax.random.key_data, leaf)
        elif not hasattr(leaf, "dtype"):  # A step under `jit` makes a Python number an array.
            leaves[name] = np.zeros((), arrays.get(name, np.asarray(leaf)).dtype)
    found, expected = _describe(arrays), _describe(leaves)
    for name in sorted(found | expected):
        if found.get(name) != expected.get(name):
            raise InputError(
                f"{path} is from another model or optimiser: it holds {found.get(name)} at "
                f"{name}, where {expected.get(name)} is expected. Use a new folder."
            )
    return arrays


def _migrated(arrays: dict[str, Any], leaves: dict[str, Any]) -> dict[str, np.ndarray]:
    """The arrays of a state that an earlier release saved, with the fields of the template."""

    def is_unread_row(name: str) -> bool:  # Of a learner that stores no posteriors.
        is_stored = {"posteriors", "posterior_moments"}.intersection(name.split("/"))
        return name not in leaves and bool(is_stored) and arrays[name].shape[:1] == (1,)

    kept = {name: array for name, array in arrays.items() if not is_unread_row(name)}
    for name, leaf in leaves.items():
        for field, unknown in {"information/theorem_2": np.inf, "task_batch": -1}.items():
            if name.endswith(field) and f"{name.removesuffix(field)}information/lemma_4" in kept:
                kept.setdefault(name, np.full(np.shape(leaf), unknown, leaf.dtype))
    return kept


def _system_fault(error: BaseException | None) -> OSError | None:
    """The system's error behind another, unless it only says that a file is lost."""
    while error is not None:
        if isinstance(error, OSError) and error.errno not in {None, *_LOST_FILE}:
            return error
        error = error.__cause__ or error.__context__
    return None


def _like(template: Any, array: np.ndarray) -> Any:
    """The array where the template's leaf is, and with its spare rows."""
    if not hasattr(template, "dtype"):
        return array.item()
    if isinstance(template, np.ndarray | np.generic):
        return np.array(array) if isinstance(template, np.ndarray) else array[()]
    if is_key(template):
        data = jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=template.sharding)
        return jax.random.wrap_key_data(_like(data, array), dtype=template.dtype)
    if not isinstance(sharding := getattr(template, "sharding", None), jax.NamedSharding):
        return jax.numpy.array(array)
    if array.shape != template.shape:
        array = np.pad(array, [(0, n) for n in np.subtract(template.shape, array.shape)], "edge")
    if isinstance(sharding.mesh, jax.sharding.AbstractMesh):  # From `eval_shape`, in a mesh.
        sharding = jax.NamedSharding(jax.sharding.get_mesh(), sharding.spec)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: np.array(array[index]))


def _describe(arrays: dict[str, Any]) -> _Shapes:
    return {name: [list(arrays[name].shape), arrays[name].dtype.name] for name in sorted(arrays)}


def _storable(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Arrays by their position in the manifest, without the empty ones that Orbax refuses."""
    return {str(i): arrays[name] for i, name in enumerate(sorted(arrays)) if arrays[name].size}


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(_describe(arrays)).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
