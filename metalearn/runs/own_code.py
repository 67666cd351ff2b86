"""A user's own code: importing it, and describing it so that a change in it is noticed."""

import hashlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from flax import nnx

from metalearn.errors import InputError

Description = dict[str, str]
"""An object's type, under the empty path, its plain fields and its programs, in words."""

PROGRAM = "program "
"""The start of the path of a program's hash."""
_DEEPEST = 8
_NO_PART_OF_IT = {"map_tasks", "name", "deterministic", "use_running_average"}


def imported(name: str, flag: str) -> Any:
    """What `pkg.module:name` names. The working folder is searched first."""
    sys.path.insert(0, here := os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"Can't import {flag} {name}: {in_one_line(error)}. It must be pkg.module:name, such "
            "as ridge:learner for `learner` in ./ridge.py."
        ) from error
    finally:
        sys.path.remove(here)


def made(factory: Any, flag: str, arguments: Mapping[str, Any] | None = None) -> Any:
    """What a class or a function gives when it is called with these arguments, or with none."""
    try:
        return factory(**arguments or {})
    except Exception as error:
        if arguments:
            raise InputError(
                f"{flag} can't be made with its {flag}-arguments: {in_one_line(error)}."
            ) from error
        raise InputError(
            f"{flag} can't be made with no arguments: {in_one_line(error)}. Give an instance."
        ) from error


def in_one_line(error: Exception) -> str:
    """An error in a user's code, and the last line of theirs that it passed through."""
    libraries = tuple(os.path.dirname(os.path.dirname(x.__file__ or "")) for x in (jax, np))
    others = (*libraries, os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({frame.filename}, line {frame.lineno})"
        for frame in frames
        if not frame.filename.startswith((*others, "<"))
    ]
    words = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {words}{places[-1] if places else ''}"


def describe(subject: Any, path: str = "") -> Description:
    """The object's type, and the numbers and texts among its fields and those of its parts."""
    found = {path: getattr(subject, "__name__", type(subject).__name__)}
    for name, value in getattr(subject, "__dict__", {}).items():
        if name.startswith("_") or name in _NO_PART_OF_IT:
            continue
        inner = f"{path}.{name}" if path else name
        if isinstance(value, float):
            found[inner] = repr(int(value) if value.is_integer() else float(value))
        elif isinstance(value, int | str | None):
            found[inner] = repr(value)
        elif (is_dataclass(value) or isinstance(value, nnx.Module)) and path.count(".") < _DEEPEST:
            found |= describe(value, inner)
    return found


def program(purpose: str, function: Callable[..., Any], *shapes: Any) -> Description:
    """The hash of what a function computes, which no comment or renaming changes.

    A new release may lower the same code in another way. So the path names the releases, and the
    hash is compared only under the same ones.
    """
    lowered = jax.jit(function).lower(*shapes).as_text()
    releases = ", ".join(f"{x} {version(x)}" for x in ("metalearn", "jax", "flax", "optax"))
    path = f"{PROGRAM}to {purpose}, on {jax.default_backend()} with {releases}"
    return {path: hashlib.sha256(lowered.encode()).hexdigest()[:12]}


def without_programs(description: Description) -> Description:
    """What no setting changes."""
    return {path: words for path, words in description.items() if not path.startswith(PROGRAM)}


def differing(now: Mapping[str, Any], before: Mapping[str, Any]) -> list[str]:
    """The keys whose values differ. One that only either has, as a new field, is none of them."""
    return [key for key in now if before.get(key, now[key]) != now[key]]


def digest_of(tree: Any) -> str:
    """A short hash of a pytree's arrays."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
    return digest.hexdigest()[:12]
