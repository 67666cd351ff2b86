"""Makes a command's flags from signatures, and their help from docstrings."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import MISSING, asdict, field, fields, make_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import tyro

_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_FIELD = re.compile(r'^    (\w+): .*?\n    """(.*?)"""', re.MULTILINE | re.DOTALL)


def command(*sources: Any, positional: str = "") -> Callable[[Callable[..., None]], Any]:
    """Turns a function into a dataclass of flags for tyro, whose `execute` is that function.

    The flags are the function's parameters and those of any functions among the `sources`. A
    dataclass among them is a group of flags.
    """

    def flags_of(execute: Callable[..., None]) -> Any:
        flags: dict[str, Any] = {}
        groups: list[Any] = []
        for source in (*sources, execute):
            if isinstance(source, type):
                name = re.sub(r"\B(?=[A-Z])", "_", source.__name__.removesuffix("Options")).lower()
                groups.append((name, _with_help(source)))
                continue
            helps = dict(_ARGUMENT.findall(inspect.getdoc(source) or ""))
            for name, parameter in inspect.signature(source).parameters.items():
                if parameter.kind is not parameter.VAR_KEYWORD:
                    flags[name] = _flag(parameter, helps[name], is_positional=name == positional)
        summary = (inspect.getdoc(execute) or "").partition("\n\nArgs:")[0]
        namespace = {"__doc__": summary, "execute": staticmethod(execute), "positional": positional}
        every = [*flags.values(), *groups]
        return make_dataclass(execute.__name__, every, namespace=namespace, kw_only=True)

    return flags_of


def given(parsed: Any, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the flags that were typed, so that no default overrides a config file or a run."""
    typed = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word[:2] == "--"}
    typed.add(parsed.positional)
    flags: dict[str, Any] = {}
    for name, value in asdict(parsed).items():
        flags |= value if isinstance(value, dict) else {name: value}
    return {name: value for name, value in flags.items() if {name, f"no_{name}"} & typed}


def _flag(parameter: inspect.Parameter, words: str, *, is_positional: bool) -> tuple[str, Any, Any]:
    """Where Python takes paths or objects, a command takes text."""
    kind: Any = parameter.annotation
    default = MISSING if parameter.default is parameter.empty else parameter.default
    members = get_args(kind) if get_origin(kind) in {Union, UnionType} else (kind,)
    if bool in members:
        kind, default = bool, bool(default)
    elif Any in members or str in members:
        kind = str
    elif get_origin(members[0]) is Sequence:
        kind = tuple[str, ...]
    kind = kind | None if default is None else kind
    kind = Annotated[kind, tyro.conf.Positional] if is_positional else kind
    return parameter.name, kind, field(default=default, metadata=_help(words))


def _with_help(group: type) -> type:
    """Left to itself, tyro would keep the line breaks of the docstring below each field."""
    for each in fields(group):
        each.metadata = _help(_field_docstrings(group.__module__)[each.name])
    return group


@cache
def _field_docstrings(module: str) -> dict[str, str]:
    return dict(_FIELD.findall(inspect.getsource(sys.modules[module])))


def _help(words: str) -> Any:
    return {"help": " ".join(words.split())}
