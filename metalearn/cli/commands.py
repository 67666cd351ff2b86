"""The `metalearn` command: flags in, one call to `runs`, messages out."""

import errno
import io
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import jax
import tyro
from rich.console import Console

from metalearn.cli.stopping import Stopped, StopRequest
from metalearn.errors import InputError
from metalearn.runs import Classifier, adapt, report, run
from metalearn.runs.config import Config, setting
from metalearn.runs.launch import cache_compiled_programs, join_processes
from metalearn.runs.reporting import summarise_comparison
from metalearn.runs.summary import summarise, summarise_classifier
from metalearn.runs.text import printable, write_csv
from metalearn.training.hosts import has_peers, is_first_host

_SAVED = "What was saved before is whole."
_OUT_OF_MEMORY = (
    "Out of memory. Use fewer or smaller examples or, in a run, lower --chunk-size, --task-batch "
    "or --batch-size."
)


@dataclass(frozen=True, kw_only=True)
class _Paths:
    out: str | None = setting(None, "The run folder. Required.")
    config: str | None = setting(None, "A TOML file of these settings. Flags override it.")
    reuse: str | None = setting(
        None, "A run whose finished trunk, auto-encoder and anchors to copy."
    )


@dataclass(frozen=True, kw_only=True)
class _Launch:
    distributed: bool = setting(False, "Join the other processes of a Slurm job or a TPU pod.")
    coordinator: str | None = setting(None, "To join them by hand: the first one's HOST:PORT.")
    processes: int | None = setting(None, "With --coordinator: how many there are.")
    process_id: int | None = setting(None, "With --coordinator: this one's number, from 0.")


@dataclass(frozen=True, kw_only=True)
class _Run(_Launch, Config, _Paths):
    """Meta-train, then learn and score new tasks. Give the same command again to resume."""

    def execute(self, typed: dict[str, Any]) -> None:
        details = self.coordinator, self.processes, self.process_id
        if self.distributed or details != (None, None, None):
            join_processes(*details)
        result = run(**{name: typed[name] for name in typed.keys() - asdict(_Launch()).keys()})
        Console(quiet=not is_first_host()).print(summarise(result))


@dataclass(frozen=True, kw_only=True)
class _Adapt:
    """Learn a classifier from a finished run and your own examples, and certify it."""

    run: tyro.conf.Positional[str]
    """The run's folder."""
    support: str
    """The labelled examples: class folders, or an .npz file."""
    out: str
    """A new folder for the classifier."""
    delta: float | None = setting(None, "The chance that the certificate is wrong; as in the run.")
    seed: int = setting(0, "Seeds the split and the fit. The best of several is not certified.")
    certify: bool = setting(True, "Without a certificate, all the examples are fitted.")
    certify_head_only: bool = setting(False, "Hold an adapted trunk fixed; as in the run.")

    def execute(self, typed: dict[str, Any]) -> None:
        typed.update(support=self.support, out=self.out)
        classifier = adapt(self.run, **typed)
        Console().print(summarise_classifier(classifier), soft_wrap=True)


@dataclass(frozen=True, kw_only=True)
class _Predict:
    """Classify new inputs. Writes a CSV of input, label and probability to stdout."""

    classifier: tyro.conf.Positional[str]
    """The folder that `metalearn adapt` wrote."""
    inputs: str
    """An image, a folder of images, or an .npz file."""
    gibbs: bool = setting(False, "Draw weights for each input, which is what is certified.")
    seed: int = setting(0, "Seeds those draws.")

    def execute(self, typed: dict[str, Any]) -> None:
        classifier = Classifier.load(self.classifier)
        found = classifier.predict(self.inputs, gibbs=self.gibbs, seed=self.seed)
        _say(classifier.guarantee(gibbs=self.gibbs))
        if certificate := classifier.certificate:
            _say(f"A certificate covers {certificate.population}.")
        probabilities = [f"{value:.6f}" for value in found.probabilities.max(1)]
        rows = zip(found.inputs, found.labels, probabilities, strict=True)
        write_csv(sys.stdout, [("input", "label", "probability"), *rows])


@dataclass(frozen=True, kw_only=True)
class _Report:
    """Compare finished runs, with paired differences on the same tasks."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    """The runs' folders. The first is the baseline."""
    out: str = setting("report", "The folder for comparison.csv and comparison.png.")
    paired: bool = setting(True, "Without differences, the runs' tasks may differ.")

    def execute(self, typed: dict[str, Any]) -> None:
        rows = report(self.runs, out=self.out, paired=self.paired)
        Console().print(summarise_comparison(rows))
        _say(f"Wrote comparison.csv and comparison.png to {self.out}.")


def parse(arguments: Sequence[str]) -> Any:
    """The command that these words ask for."""
    commands: dict[str, Any] = {
        "run": _Run,
        "adapt": _Adapt,
        "predict": _Predict,
        "report": _Report,
    }
    return tyro.extras.subcommand_cli_from_dict(commands, prog="metalearn", args=arguments)


def execute(arguments: Sequence[str], stop: StopRequest, resumes: str) -> int:
    """Runs a command, turns its failures into messages, and returns the exit status."""
    command = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _notes_shown(), stop.raising():
            cache_compiled_programs()
            command.execute(_typed(command, arguments))
            sys.stdout.flush()
    except Stopped:
        return _fail(stop.message, status=stop.status)
    except InputError as error:
        return _fail(str(error), status=2)
    except FloatingPointError as error:
        return _fail(str(error), status=1)
    except BrokenPipeError:  # As in `metalearn predict ... | head`. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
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
    if isinstance(error, jax.errors.JaxRuntimeError):
        # XLA reports a failure within a running program as INTERNAL, and names it only in words.
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


def _typed(command: Any, arguments: Sequence[str]) -> dict[str, Any]:
    """Only the flags that were typed, so that no default overrides a config file or a run."""
    typed = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word[:2] == "--"}
    return {name: value for name, value in asdict(command).items() if {name, f"no_{name}"} & typed}


@contextmanager
def _notes_shown() -> Iterator[None]:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            _say(record.getMessage())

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


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _fail(message: str, *, status: int) -> int:
    _say(f"metalearn: {message}")
    return status
