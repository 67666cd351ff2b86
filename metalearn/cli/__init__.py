"""The `metalearn` command: flags in, one call to `runs`, messages out."""

import sys
from collections.abc import Sequence

from metalearn.cli.stopping import StopRequest


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    work = {"run": "run", "sweep": "study"}.get(arguments[0] if arguments else "")
    resumes = f" The same command resumes the {work}." if work else ""
    with StopRequest(resumes) as stop:
        # Ctrl-C is looked after before anything else is loaded.
        from metalearn.cli.program import execute

        return execute(arguments, stop, resumes)
