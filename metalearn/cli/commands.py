"""The commands. Each makes one call, and prints what it gives.

A command imports JAX, and all that needs it, only when it runs, so `--help` is quick.
"""

import os
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import tyro

import metalearn.runs as runs
from metalearn.cli.flags import command
from metalearn.errors import InputError, UnfinishedError
from metalearn.reading import InputOptions, ReadingOptions
from metalearn.runs.settings import flag, schema
from metalearn.text import counted, printable, write_csv

_Paths = tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]]


@dataclass(frozen=True, kw_only=True)
class Hosts:
    """For a run in several processes."""

    distributed: bool = False
    """Join the other processes of a Slurm job or a TPU pod."""
    coordinator: str | None = None
    """To join processes by hand, in place of --distributed: the first one's HOST:PORT."""
    processes: int | None = None
    """With --coordinator: the number of processes."""
    process_id: int | None = None
    """With --coordinator: this process's number, from 0."""


@dataclass(frozen=True, kw_only=True)
class OwnCode:
    """A saved folder imports nothing by itself, so name again what you brought to the run."""

    method: str | None = None
    """If the run had a method of your own: its pkg.module:name."""
    trunk: str | None = None
    """If the run had a trunk of your own: its pkg.module:name. If its backbone's folder has moved:
    hf:FOLDER."""


@dataclass(frozen=True, kw_only=True)
class Answers:
    """A classifier's guarantees for each answer. They need no refitting."""

    top_k: int | None = None
    """The column `set` lists so many of the likeliest classes. It has no guarantee."""
    coverage: float | None = None
    """The column `set` holds the true class with this probability, such as 0.9. For a regression,
    the interval from `lower` to `upper` holds the true value."""
    each_class: bool = False
    """The coverage holds within every class. A class with too few examples is in every set."""
    max_error: float | None = None
    """The column `confident` marks the answers to act on. Their error is certified to be at most
    this, such as 0.1."""
    turn_away: float | None = None
    """The column `familiar` is false for an input that is far from every class. At most this share
    of those that do belong are turned away, such as 0.05."""
    delta: float | None = None
    """The chance that a guarantee is wrong. Without it, --coverage and --turn-away hold on average,
    and --max-error has the classifier's own δ."""


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The tasks that a run is scored on. By default they are like its own."""

    split: str | None = None
    """Score only the test classes of this split, as `metalearn run` names it, and not all."""
    ways: int | None = None
    """The number of classes in a task."""
    shots: int | None = None
    """The examples that a task learns from, for each class."""
    queries: int | None = None
    """The further examples that a task is scored on, for each class."""
    test_tasks: int | None = None
    """The number of tasks to score."""
    seed: int | None = None
    """The random seed of the tasks."""
    certify: bool = True
    """Give certificates, for each task and for tasks to come."""
    devices: int = 0
    """The CPU cores or accelerators that share the tasks. 0 takes all the accelerators, or up to
    eight cores."""


@command(schema.Main, *schema.GROUPS, Hosts)
def run(
    out: str | None = None,
    config: str | None = None,
    reuse: str | None = None,
    details: bool = False,
    **settings: Any,
) -> None:
    """Meta-train, then learn and score new tasks. Give the same command again to resume.

    Args:
        out: The folder for the run's checkpoints and results. Required.
        config: A TOML file of these settings. Flags override it.
        reuse: Another run's folder. Its finished trunk, metric, auto-encoder and anchors are copied
            and not trained again, where their settings match.
        details: End with every table and term, and not with a summary.
    """
    from metalearn.cli.launch import join_processes
    from metalearn.runs.planning import checked_arguments

    if (hosts := Hosts(**_taken(settings, Hosts))) != Hosts():
        join_processes(hosts.coordinator, hosts.processes, hosts.process_id)
    paths = {"out": out, "config": config, "reuse": reuse}
    settings |= {name: path for name, path in paths.items() if path is not None}
    result = runs.run(**settings)
    _print_result(result, str(checked_arguments(settings)["out"].path), details=details)


@command(positional="study")
def sweep(study: str, out: str, slurm: bool = False) -> None:
    """Make every run of a study, and compare them. Give the same command again to resume.

    Args:
        study: A TOML file of settings, with any [grid], [rows.NAME] and [tune].
        out: The folder for the runs, and for the tables and plots.
        slurm: Make each run a Slurm job, with the options under [slurm].
    """
    made, rows = runs.sweep(study, out=out, slurm=slurm)
    if rows:
        _print_comparison(rows, out)
    if failed := [each for each in made if each.failure]:
        say(*(f"{each.folder.name}: {each.failure}" for each in failed))
        raise UnfinishedError(
            f"{len(failed)} of {counted(len(made), 'run')} failed, and the tables lack them. "
            "The same command tries them again."
        )


@command(Answers, Tasks, ReadingOptions, OwnCode, positional="run")
def score(
    run: str, data: str, out: str | None = None, details: bool = False, **options: Any
) -> None:
    """Score a classifier or a finished run on other data, and check its guarantees.

    Args:
        run: The folder of a classifier or a run. It is only read.
        data: Labelled examples that are new to it. Images are brought to its size.
        out: A folder for the scores and plots. A run needs one, which `metalearn report` takes.
        details: List every class of a classifier, or every table and term of a run.
    """
    from metalearn.classifiers.folder import check_vacant, is_classifier

    if not is_classifier(Path(run).expanduser()):
        if others := options.keys() & {"top_k", "each_class", "max_error", "turn_away"}:
            raise InputError(f"{flag(min(others))} is for a classifier, and {run} is none.")
        if out is None:
            raise InputError(f"{run} is not a classifier. To score a run, give --out too.")
        return _print_result(runs.score(run, data=data, out=out, **options), out, details=details)
    if of_a_run := _taken(options, Tasks):
        raise InputError(f"{flag(min(of_a_run))} is for a run, and {run} is a classifier.")
    if out is not None:
        check_vacant(out)
    found = _classifier(run, options).score(data, **options)
    lines = [found.details() if details else str(found)]
    if out is not None:
        found.save(out)
        lines.append(f"Saved the scores in {printable(out)}.")
    _print(*lines)


@command(runs.adapt, ReadingOptions, positional="run")
def adapt(out: str, support: _Paths = (), details: bool = False, **options: Any) -> None:
    """Learn a classifier from your own examples, and say how well it will do.

    Args:
        out: A new folder for the classifier.
        support: The labelled examples: a folder for each class, a table of texts or numbers, or an
            .npz file. It takes several, such as the files from suggest.
        details: Also print each certificate's terms, and exactly what it covers.
    """
    from metalearn.rendering import REPORT

    _set_up_devices()
    paths = [path for given in support for path in given]
    if options["run"] is None and paths[1:] and Path(paths[-1], "run.json").is_file():
        options["run"] = paths.pop()  # As in `--support PATH RUN`.
    classifier = runs.adapt(
        support=paths[0] if len(paths) == 1 else paths or None, out=out, **options
    )
    _print(str(classifier), *([classifier.details()] if details else []))
    _print(printable(f"Saved the classifier in {out}. Open {Path(out, REPORT)} for more."))


@command(Answers, InputOptions, OwnCode, positional="classifier")
def predict(
    classifier: str,
    inputs: str,
    keep_columns: str = "",
    probabilities: bool = False,
    gibbs: bool = False,
    seed: int = 0,
    **options: Any,
) -> None:
    """Predict for new inputs. Writes a CSV of input, label and probability, or value, to stdout.

    Args:
        classifier: The folder that `metalearn adapt` wrote.
        inputs: An image, a folder of images, a table of texts or numbers, or an .npz file.
        keep_columns: A table's columns to copy beside the answers, with commas between them. Ids
            such as ticket_id are always copied.
        probabilities: Add each class's probability.
        gibbs: Predict each input with its own random draw of the weights: the Gibbs classifier,
            which the PAC-Bayes certificate covers. It needs a run of lml, ml-a, ml-am, ml-pl or
            scratch.
        seed: The random seed of the draws that --gibbs makes.
    """
    loaded = _classifier(classifier, options)
    options |= {"keep_columns": keep_columns, "probabilities": probabilities}
    _, columns, notes = loaded._table(inputs, gibbs=gibbs, seed=seed, **options)
    say(*notes)
    _print_csv(columns)


@command(InputOptions, positional="classifier")
def suggest(
    inputs: str,
    classifier: str | None = None,
    count: int = 100,
    at_random: bool = False,
    classes: str | None = None,
    seed: int = 0,
    trunk: str | None = None,
    image_size: int | None = None,
    crop: bool = True,
    method: str | None = None,
    **reading: Any,
) -> None:
    """Write the rows to label next, as a CSV to stdout. Filled in, it goes straight to adapt.

    Args:
        inputs: The unlabelled pile: a table, a folder of images, or an .npz file of vectors.
        classifier: The classifier so far. Its doubts guide the choice, and its examples are
            skipped. With none, the rows are spread over the pile.
        count: How many rows to write.
        at_random: Draw the sample that will certify. Chosen rows teach more, and certify nothing.
        classes: With no classifier: a file with a class's name on each line, to guide the choice.
        seed: The random seed.
        trunk: As for predict or, with no classifier, as for adapt.
        image_size: With no classifier: as for adapt.
        crop: With no classifier: as for adapt.
        method: As for predict.
    """
    from metalearn.classifiers import suggest as suggested

    backbone: dict[str, Any] = {"trunk": trunk, "image_size": image_size, "crop": crop}
    _set_up_devices()
    guide = None if classes is None else runs.adapt(classes=classes, **backbone)
    if classifier is not None:
        if guide or image_size is not None or not crop:
            raise InputError("With a classifier, leave out --classes, --image-size and --no-crop.")
        guide = runs.Classifier.load(classifier, method=method, trunk=trunk)
    options = {"at_random": at_random, "seed": seed, **backbone, **reading}
    _print_csv(suggested(guide, inputs, count, **options), keeps_lines=True)


@command(runs.embed, ReadingOptions)
def embed(out: str, **options: Any) -> None:
    """Write a pre-trained model's features of images or texts, with their names and any classes.

    Args:
        out: The .npz file to write.
    """
    _set_up_devices()
    count, width = runs.embed(out=out, **options)["x"].shape
    say(f"Wrote {width} features of each of {count:,} inputs to {out}.")


@command(runs.report, positional="runs")
def report(out: str = "report", **options: Any) -> None:
    """Compare finished runs: their scores, and their differences on the same tasks.

    Args:
        out: The folder for the tables, in CSV and LaTeX, and the plots.
    """
    _print_comparison(runs.report(out=out, **options), out)


COMMANDS = {x.__name__: x for x in (run, sweep, score, adapt, predict, suggest, embed, report)}


def say(*notes: str) -> None:
    """Prints notes, which are no part of a command's output."""
    for note in notes:
        print(printable(note), file=sys.stderr)


def _taken(options: dict[str, Any], group: type) -> dict[str, Any]:
    """Removes the flags of a group, and gives them."""
    return {x.name: options.pop(x.name) for x in fields(group) if x.name in options}


def _set_up_devices() -> None:
    from metalearn.training import default_devices

    default_devices()


def _classifier(folder: str, options: dict[str, Any]) -> Any:
    _set_up_devices()
    return runs.Classifier.load(folder, **_taken(options, OwnCode))


def _print(*texts: str) -> None:
    print(*(printable(line) for text in texts for line in text.split("\n")), sep="\n")


def _print_result(result: dict[str, Any], folder: str, *, details: bool) -> None:
    from rich.console import Console

    from metalearn.runs.reports.one_run import closing_words
    from metalearn.training.hosts import is_first_host

    Console(quiet=not is_first_host()).print(closing_words(result, folder, details=details))


def _print_comparison(rows: list[dict[str, Any]], folder: str) -> None:
    from rich.console import Console

    from metalearn.runs.reports.tables import summarise_comparison

    Console().print(summarise_comparison(rows))
    say(f"Wrote comparison.csv, comparison.tex and the plots to {folder}.")


def _print_csv(columns: dict[str, list[str]], *, keeps_lines: bool = False) -> None:
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    try:
        write_csv(sys.stdout, rows, keeps_lines=keeps_lines)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again.
        raise UnfinishedError(
            f"Can't write the answers: {error.strerror}. Those written are incomplete."
        ) from error
