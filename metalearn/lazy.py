"""Imports a package's names when they are first used."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def names_of_stub(
    package: str, file: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """`__getattr__`, `__dir__` and `__all__`, for the relative imports in its `__init__.pyi`."""
    lines = (x for x in ast.parse(Path(f"{file}i").read_bytes()).body if type(x) is ast.ImportFrom)
    modules = {alias.name: line.module for line in lines for alias in line.names}

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{modules[name] or name}")
        setattr(sys.modules[package], name, getattr(module, name) if modules[name] else module)
        return getattr(sys.modules[package], name)

    return get, lambda: sorted(modules), sorted(modules)
