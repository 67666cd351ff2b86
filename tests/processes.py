"""Runs the command line in processes that a test may kill.

They are forked from one server that has done the slow imports and has not started JAX.
"""

import multiprocessing
import os
import re
import signal
import sys

from metalearn.cli import main
from metalearn.runs.folder import RunFolder

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        __name__,
        "metalearn.runs.run",
        "orbax.checkpoint",
        "sklearn.cluster",
        "matplotlib.figure",
    ]
)


def start(arguments, home, prepare, *details):
    """A process in the folder `home`, with `stderr` there. It first calls `prepare(*details)`."""
    home.mkdir(exist_ok=True)
    process = CONTEXT.Process(
        target=_command, args=(arguments, home, prepare, details), daemon=True
    )
    process.start()
    return process


def status(process, seconds=300):
    process.join(timeout=seconds)
    process.kill()
    return process.exitcode


def die_while_saving(pattern):
    """At the last moment of a save: its lines are logged, and its files await their final name."""

    def watch(event, arguments):
        if event == "os.rename" and re.search(pattern + "$", str(arguments[1])):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def signal_at_step(number, step):
    log = RunFolder.log

    def log_and_signal(self, entries):
        log(self, entries)
        if (entries[0]["stage"], entries[0]["step"]) == ("meta", step):
            os.kill(os.getpid(), number)

    RunFolder.log = log_and_signal


def _command(arguments, home, prepare, details):
    os.chdir(home)
    for name in [name for name in os.environ if "proxy" in name.lower()]:
        del os.environ[name]
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    prepare(*details)
    sys.exit(main(arguments))
