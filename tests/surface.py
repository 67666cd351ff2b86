"""Lists every public name, argument, field and flag.

After a deliberate addition: python -m tests.surface > tests/surface.txt
"""

import contextlib
import importlib
import inspect
import io
import re
from dataclasses import fields, is_dataclass

from metalearn.cli import main
from metalearn.cli.commands import COMMANDS

PACKAGES = (
    "backbones",
    "bounds",
    "classifiers",
    "coding",
    "data",
    "evaluation",
    "learners",
    "models",
    "runs",
    "training",
)


def signature(function):
    def bare(parameter):
        is_plain = isinstance(parameter.default, int | float | str | tuple | None)
        default = parameter.default if is_plain or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    every = inspect.signature(function).parameters.values()
    parameters = [bare(parameter) for parameter in every if parameter.name[0] != "_"]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def member_names(kind):
    own = (base for base in kind.__mro__ if base.__module__.startswith("metalearn"))
    names = {name for base in own for name in vars(base) if name[0] != "_"}
    names = {name for name in names if not name.endswith("_request")}  # scikit-learn adds these.
    listed = {field.name for field in fields(kind)} if is_dataclass(kind) else set()
    return sorted(names - listed - {*getattr(kind, "_fields", ()), "replace", "scope"})


def members(kind):
    for name in member_names(kind):
        member = getattr(kind, name)
        yield f".{name}{signature(member) if callable(member) else ''}"


def entries(name, value):
    if inspect.isclass(value):
        has_fields = is_dataclass(value) or hasattr(value, "_fields")
        yield name + (signature(value) if has_fields else "")
        yield from (name + member for member in members(value))
    else:
        yield name + (signature(value) if inspect.isroutine(value) else "")


def flags(command):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
        main([command, "--help"])
    listed = re.findall(
        r"^\W{1,3}(--[a-z][a-z0-9-]*)(?:, (--no-[a-z0-9-]+))?", text.getvalue(), re.M
    )
    return sorted({flag for pair in listed for flag in pair if flag})


def public_names():
    for package in ("metalearn", *(f"metalearn.{name}" for name in PACKAGES)):
        module = importlib.import_module(package)
        for name in module.__all__:
            yield f"{package}.{name}", getattr(module, name)


def surface():
    for name, value in public_names():
        yield from entries(name, value)
    yield from (f"metalearn {command} {flag}" for command in COMMANDS for flag in flags(command))


if __name__ == "__main__":
    print(*surface(), sep="\n")
