"""A user's own code: importing it, and describing it so that a change in it is noticed."""

import hashlib
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import nnx

from metalearn.errors import InputError
from metalearn.runs.code_digest import code_digest

Description = dict[str, str]
"""An object's type and values in words, by their path in it. The object's own path is empty."""

CODE = "code, in Python {}.{}".format(*sys.version_info)
"""The path of the digest of the code. Bytecode can be compared only within a release of Python."""

_DEEPEST = 16
_SAFE_TO_IGNORE_WHEN_OPENING = ("starting weights", "made by", CODE)
_LATER_FIELDS = {"learn_step_sizes": "False"}
"""Fields that the library's classes have gained, with the value that older folders imply."""
_NNX_MODES = {"deterministic", "use_running_average"}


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


def describe(subject: Any) -> Description:
    """The object's fields, down to the numbers that its functions close over, and its code."""
    parts = (part for _, part in _walk(subject, "", ()))
    code = code_digest(parts, lambda value: in_any_release(_fields_in_words(value)))
    return _fields_in_words(subject) | {CODE: code}


def in_any_release(description: Description) -> Description:
    """Less the fields that a release has added, while they have their default values."""
    return {path: words for path, words in description.items() if words != _implied(path)}


def holds_network(subject: Any) -> bool:
    """Whether a Flax module is among the object's fields, at any depth."""
    return any(isinstance(part, nn.Module | nnx.Module) for _, part in _walk(subject, "", ()))


def changes(role: str, now: Description, before: Description) -> list[str]:
    """In words, the first few differences. A path that only one has, as a new field, is none."""
    paths = [path for path in now if before.get(path, _implied(path) or now[path]) != now[path]]
    if paths == [CODE]:
        return [f"the {role}'s code has changed"]
    paths = [path for path in paths if path != CODE]
    subjects = {path: f"the {role}'s `{path}`" if path else f"the {role}" for path in paths[:3]}
    return [
        f"{text} was {before.get(path, _implied(path))} and is now {now[path]}"
        for path, text in subjects.items()
    ]


def for_opening(description: Description) -> Description:
    """Less what a finished folder doesn't depend on, or another release of a library may rename."""
    return {
        path: words
        for path, words in description.items()
        if not path.endswith(_SAFE_TO_IGNORE_WHEN_OPENING)
    }


def digest_of(tree: Any) -> str:
    """A short hash of a pytree's arrays."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
    return digest.hexdigest()[:12]


def _implied(path: str) -> str | None:
    return _LATER_FIELDS.get(path.rpartition(".")[2])


def _fields_in_words(subject: Any) -> Description:
    return {path: _in_words(part) for path, part in _walk(subject, "", ())}


def _walk(subject: Any, path: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    yield path, subject
    if len(above) < _DEEPEST and id(subject) not in above:
        for name, part in _parts(subject).items():
            yield from _walk(part, f"{path}.{name}" if path else str(name), (*above, id(subject)))


def _in_words(subject: Any) -> str:
    if isinstance(subject, np.generic):
        subject = subject.item()
    if isinstance(subject, float) and subject.is_integer():
        subject = int(subject)
    if isinstance(subject, int | float | str | np.dtype | None):
        return repr(subject)
    if isinstance(subject, np.ndarray | jax.Array):
        return f"an array with digest {digest_of(subject)}"
    if isinstance(subject, os.PathLike | Enum):
        return str(subject)
    if isinstance(subject, set | frozenset):
        return " ".join(sorted(map(_in_words, subject)))
    if type(subject) in {list, tuple}:
        return f"{len(subject)} items"
    if "<locals>" in getattr(subject, "__qualname__", "") and not inspect.isclass(subject):
        return "a function"
    return str(getattr(subject, "__name__", type(subject).__name__))


def _parts(subject: Any) -> Mapping[Any, Any]:
    if isinstance(subject, Mapping):
        return {**subject, "keys": " ".join(sorted(map(str, subject)))}
    if isinstance(subject, nnx.Variable):
        return {} if isinstance(subject, nnx.RngState) else {"value": jax.tree.leaves(subject)[0]}
    if isinstance(subject, list | tuple):
        return subject._asdict() if hasattr(subject, "_asdict") else dict(enumerate(subject))
    if isinstance(subject, partial):
        return {"function": subject.func, **dict(enumerate(subject.args)), **subject.keywords}
    if inspect.ismethod(subject):
        return {"self": subject.__self__}
    if inspect.isclass(subject) or inspect.ismodule(subject):
        return {}
    if inspect.isfunction(function := inspect.unwrap(subject) if callable(subject) else None):
        return _closed_over(function) if "<locals>" in function.__qualname__ else {}
    if hasattr(subject, "__name__") or isinstance(subject, jax.Array | os.PathLike | Enum):
        return {}
    return _attributes(subject)


def _closed_over(function: Any) -> dict[str, Any]:
    values = {"made by": function.__qualname__.partition(".")[0]}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            values[name] = cell.cell_contents
    return values


def _attributes(subject: Any) -> dict[str, Any]:
    own = getattr(subject, "__dict__", {})
    if isinstance(subject, nnx.Module):
        return {name: own[name] for name in own if name[0] != "_" and name not in _NNX_MODES}
    if is_dataclass(subject):
        own = {field.name: getattr(subject, field.name, None) for field in fields(subject)}
    of_class = {
        name: value
        for kind in reversed(type(subject).__mro__)
        for name, value in vars(kind).items()
        if name[0] != "_" and not hasattr(value, "__get__")
    }
    if isinstance(subject, nn.Module):
        bound_to = {} if subject.scope is None else {"variables": subject.variables}
        return {name: own[name] for name in own if name not in {"parent", "name"}} | bound_to
    return {name: value for name, value in (of_class | own).items() if name != "map_tasks"}
