"""The package's public names and flags."""

import contextlib
import importlib
import inspect
import io
import re

import metalearn
from metalearn.cli import main
from metalearn.cli.commands import COMMANDS

PACKAGES = "backbones bounds classifiers coding data evaluation learners models runs training"


def public_names():
    """Every name in an `__all__`, in full, with its value."""
    packages = [importlib.import_module(f"metalearn.{name}") for name in PACKAGES.split()]
    for package in (metalearn, *packages):
        for name in package.__all__:
            yield f"{package.__name__}.{name}", getattr(package, name)


def public_members(kind):
    """The methods and properties that a class has from this package."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("metalearn")]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    names -= {*getattr(kind, "_fields", ()), *getattr(kind, "__dataclass_fields__", ()), "replace"}
    names = {name for name in names if not name.endswith("_request")}  # scikit-learn adds these.
    return sorted(x for x in names if hasattr(inspect.getattr_static(kind, x), "__get__"))


def flags():
    """Each command with each flag that its help lists."""
    for command in COMMANDS:
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
            main([command, "--help"])
        pattern = r"^\W{1,3}(--[a-z][a-z0-9-]*)(?:, (--no-[a-z0-9-]+))?"
        for pair in re.findall(pattern, text.getvalue(), re.MULTILINE):
            yield from ((command, flag) for flag in pair if flag)
