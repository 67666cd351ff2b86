"""The `metalearn` command: flags in, one call to `runs`, messages out."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import tyro
from rich.console import Console

from metalearn.errors import InputError
from metalearn.runs import run
from metalearn.runs.config import Config, setting
from metalearn.runs.summary import summarise


@dataclass(frozen=True, kw_only=True)
class _Paths:
    out: str | None = setting(None, "The run folder. Required.")
    config: str | None = setting(None, "A TOML file of these settings. Flags override it.")
    reuse: str | None = setting(
        None, "A run whose finished trunk, auto-encoder and anchors to copy."
    )


@dataclass(frozen=True, kw_only=True)
class _RunFlags(Config, _Paths):
    """Meta-train, then learn and score new tasks. Give the same command again to resume."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    flags = tyro.extras.subcommand_cli_from_dict(
        {"run": _RunFlags}, prog="metalearn", args=arguments
    )
    try:
        result = run(**_given(flags, arguments))
    except InputError as error:
        return _fail(str(error), status=2)
    except FloatingPointError as error:
        return _fail(str(error), status=1)
    except KeyboardInterrupt:
        return _fail("Interrupted. The same command resumes from the last checkpoint.", status=130)
    Console().print(summarise(result))
    return 0


def _given(flags: _RunFlags, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the flags that were typed, so that no default overrides a config file."""
    typed = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word[:2] == "--"}
    return {name: value for name, value in asdict(flags).items() if {name, f"no_{name}"} & typed}


def _fail(message: str, *, status: int) -> int:
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
    print(f"metalearn: {shown}", file=sys.stderr)
    return status
