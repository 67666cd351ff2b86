"""A digest of a user's own code, which ignores comments, layout and the names of its files."""

import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Number
from types import CodeType
from typing import Any

import jax

_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        os.path.dirname(os.path.dirname(__file__)),
    )
)
_GENERATED = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")
"""Dataclasses write these, in ways that change between releases. Fields are described anyway."""


def code_digest(objects: Iterable[Any], describe: Callable[[Any], object]) -> str:
    """Of these objects' functions and classes, and of all that those name outside any library.

    A global that can't change as the program runs counts too, in the words of `describe`.
    """
    found: set[str] = set()
    waiting, met = list(objects), {}
    while waiting:
        subject = _definition(waiting.pop())
        if id(subject) in met or not _is_the_users(subject):
            continue
        met[id(subject)] = subject
        if inspect.isclass(subject):
            members = (x for name, x in vars(subject).items() if name not in _GENERATED)
            waiting += [*subject.__bases__, *members]
        elif inspect.isfunction(subject):
            named = dict(_named(subject))
            values = named | {"": subject.__defaults__} | (subject.__kwdefaults__ or {})
            constants = {name: describe(x) for name, x in values.items() if _is_constant(x)}
            found.add(f"{_in_words(subject.__code__, subject.__doc__)} {constants}")
            waiting += named.values()
    return hashlib.sha256("\n".join(sorted(found)).encode()).hexdigest()[:12]


def _definition(subject: Any) -> Any:
    """The function under any decorators, or else the class or the module."""
    subject = subject.func if isinstance(subject, partial) else subject
    subject = subject.fget if isinstance(subject, property) else subject
    subject = subject.__func__ if inspect.ismethod(subject) else subject
    if inspect.isclass(subject) or inspect.ismodule(subject):
        return subject
    if callable(subject) and inspect.isfunction(function := inspect.unwrap(subject)):
        return function
    return type(subject)


def _is_the_users(subject: Any) -> bool:
    name = subject.__name__ if inspect.ismodule(subject) else subject.__module__
    if str(name).partition(".")[0] in sys.stdlib_module_names:
        return False
    return not (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_LIBRARIES)


def _named(function: Any) -> Iterator[tuple[str, Any]]:
    """The globals that a function reads, and what it reads from the user's other modules."""
    names = sorted(set(_names(function.__code__)))
    for name in (name for name in names if name in function.__globals__):
        yield name, (value := function.__globals__[name])
        if inspect.ismodule(value) and _is_the_users(value):
            yield from ((f"{name}.{x}", vars(value)[x]) for x in names if x in vars(value))


def _is_constant(value: Any) -> bool:
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return is_frozen or isinstance(value, Number | str | tuple | dict | partial | jax.Array)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _names(inner)


def _in_words(value: Any, docstring: str | None) -> str:
    """Bytecode and its literals, less the docstring."""
    if isinstance(value, CodeType):
        return _in_words((value.co_code, value.co_names, value.co_consts), docstring)
    if isinstance(value, tuple | frozenset):
        parts = [_in_words(part, docstring) for part in value]
        return f"({', '.join(parts if isinstance(value, tuple) else sorted(parts))})"
    return repr(None if isinstance(value, str) and value == docstring else value)
