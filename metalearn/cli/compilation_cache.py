"""Keeps compiled programs between commands."""

import glob
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

from metalearn.data.cache import cache_folder

_MOST_BYTES = 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^/]+?)'")


@contextmanager
def compiled_programs_kept(*, has_peers: bool) -> Iterator[None]:
    """Turns on JAX's persistent compilation cache, unless the user has set it up.

    Several processes get none. JAX lets only the first write it, which alone would then skip
    compiling, and on a GPU the others would wait for its share of the autotuning.
    """
    if has_peers or jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    folder = cache_folder() / "programs"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # Whoever can write a program here can run code as this user.
        if folder.stat().st_uid != os.getuid():
            raise PermissionError
        folder.chmod(0o700)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _trim(folder)
    with _damaged_programs_replaced(folder):
        yield


def _trim(folder: Path) -> None:
    """Deletes the programs that were used longest ago.

    JAX's own limit reads the whole folder for each new program. On JAX 0.10, a kill at the wrong
    moment also makes it store no program again.
    """
    # On a GPU, JAX keeps its autotuning results in a folder among the programs.
    files, total = {path: path.stat() for path in folder.rglob("*") if path.is_file()}, 0
    for path in sorted(files, key=lambda path: -files[path].st_atime):
        if (total := total + files[path].st_size) > _MOST_BYTES:
            path.unlink(missing_ok=True)


@contextmanager
def _damaged_programs_replaced(folder: Path) -> Iterator[None]:
    """Of a program that a kill cut short, JAX warns each time. It writes it anew if it is gone."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (unreadable := _UNREADABLE.match(str(message))):
            return show(message, *details, **named)
        for path in folder.glob(f"{glob.escape(unreadable[1])}-*"):
            with suppress(OSError):
                path.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE.pattern)
        warnings.showwarning = delete_or_show
        yield
