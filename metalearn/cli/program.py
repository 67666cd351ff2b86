"""Parses a command line and runs it, and turns its notes and failures into messages."""

import atexit
import errno
import gc
import importlib
import io
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tyro

from metalearn.cli.commands import COMMANDS, say
from metalearn.cli.flags import given
from metalearn.cli.stopping import Stopped, StopRequest
from metalearn.errors import InputError, UnfinishedError

_SAVED = "What was saved before is whole."
_OUT_OF_MEMORY = (
    "Out of memory. Use fewer or smaller examples or, in a run, lower --chunk-size, --task-batch "
    "or --batch-size."
)


def parse(arguments: Sequence[str]) -> Any:
    """The command that these words ask for. `--help` and `--version` print, and exit."""
    if "--version" in arguments[:1]:
        from importlib.metadata import version

        print("metalearn", version("metalearn"))
        raise SystemExit(0)
    return tyro.extras.subcommand_cli_from_dict(
        COMMANDS,
        prog="metalearn",
        description="Meta-learning with generalisation guarantees. --version names the release.",
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes,),
    )


def execute(arguments: Sequence[str], stop: StopRequest, resumes: str) -> int:
    """Runs a command, turns its failures into messages, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Orbax leaves tasks behind when it meets a damaged file, and each would log a traceback.
    logging.getLogger("asyncio").disabled = True
    try:
        command = parse(arguments)
        gc.set_threshold(50_000)  # Importing and tracing make many objects, and few are garbage.
        atexit.register(gc.freeze)  # Python would spend half a second on them as it exits.
        # A library can crash if `Stopped` is raised while it loads. This takes in the main ones.
        importlib.import_module("metalearn.classifiers")
        from metalearn.cli.launch import compiled_programs_kept

        flags = given(command, arguments)
        joins_others = flags.get("distributed") or "coordinator" in flags
        caching = compiled_programs_kept(has_peers=bool(joins_others))
        with _notes_shown(), stop.raising(), caching:
            command.execute(**flags)
            sys.stdout.flush()
    except Stopped:
        return _fail(stop.message, status=stop.status)
    except InputError as error:
        return _fail(str(error), status=2)
    except (FloatingPointError, UnfinishedError) as error:
        return _fail(str(error), status=1)
    except BrokenPipeError:  # As in `metalearn predict ... | head`. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        from metalearn.training.hosts import has_peers

        if _is_out_of_memory(error):
            return _fail(f"{_OUT_OF_MEMORY} {_SAVED}{resumes}", status=1)
        if isinstance(error, OSError):
            cause = error.strerror or error
            where = f"{error.filename}: " if error.filename else ""
            return _fail(f"{where}{cause}. {_SAVED}{resumes}", status=1)
        if not has_peers():
            raise
        traceback.print_exc()
        # Python's own exit would wait for the other processes, and one of them may be gone.
        os._exit(_fail(f"This process failed, or lost another.{resumes}", status=1))
    return 0


def _is_out_of_memory(error: Exception) -> bool:
    from jax.errors import JaxRuntimeError

    if isinstance(error, JaxRuntimeError):
        # XLA reports a failure within a running program as INTERNAL, and names it only in words.
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


@contextmanager
def _notes_shown() -> Iterator[None]:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    logger = logging.getLogger("metalearn")
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler := Notes())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _fail(message: str, *, status: int) -> int:
    say(f"metalearn: {message}")
    return status
