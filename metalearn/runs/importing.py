"""Imports and calls a user's own code, and says in one line why that failed."""

import os
import pkgutil
import sys
import traceback
from typing import Any

import jax
import numpy as np

from metalearn.errors import InputError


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


def made(factory: Any, flag: str) -> Any:
    """What a class or a function gives when it is called with no arguments."""
    try:
        return factory()
    except Exception as error:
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
