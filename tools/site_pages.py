"""MkDocs hooks that gather the site's files, and fill in the reference."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import MISSING, Field, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import tyro
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import metalearn
from metalearn import runs
from metalearn.cli.commands import COMMANDS
from metalearn.runs.methods import METHODS
from metalearn.runs.settings import FOLLOWS

ROOT = Path(__file__).parents[1]
SOURCES = ("README.md", "C*.md", "docs/**/*.*", "experiments/results/*.png")
# By its public name, mkdocstrings would find the module `run`.
_THE_FUNCTION_RUN = "::: metalearn.runs.run.run\n    options: {heading: metalearn.runs.run}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Lays the site out as the repository is, so that one relative link works in both."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = (path.relative_to(ROOT) for pattern in SOURCES for path in sorted(ROOT.glob(pattern)))
    ours = [File(str(x), str(ROOT), config.site_dir, config.use_directory_urls) for x in paths]
    return Files(theme + ours)


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replaces each `<!-- generated: NAME -->` with that part of the reference."""
    parts = {"building blocks": building_blocks, "commands": commands, "methods": method_defaults}
    markdown = markdown.replace("::: metalearn.runs.run\n", _THE_FUNCTION_RUN)
    return re.sub(r"<!-- generated: (.+) -->", lambda x: "\n".join(parts[x[1]]()), markdown)


def building_blocks() -> Iterator[str]:
    """Every public name that the page of everyday names leaves out, package by package."""
    page = (ROOT / "docs/reference/everyday.md").read_text()
    everyday = re.findall(r"^::: (\S+)", page, re.MULTILINE)
    members = (getattr(metalearn, name) for name in metalearn.__all__)
    for package in (metalearn, *filter(inspect.ismodule, members), runs):
        yield f"## `{package.__name__}` {{#{package.__name__}}}\n\n{inspect.getdoc(package)}\n"
        for name in package.__all__:
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            if path in everyday or inspect.ismodule(value):
                continue
            if package is not metalearn and getattr(metalearn, name, None) is value:
                yield f"### `{path}` {{#{path}}}\n\nThe same as [`metalearn.{name}`][].\n"
            else:
                yield f"::: {path}\n"


def commands() -> Iterator[str]:
    """A table of flags for each command, and one for each of its groups."""
    for name, command in COMMANDS.items():
        yield f"## `metalearn {name}`\n\n{inspect.getdoc(command)}\n"
        yield from _flag_table(command)
        for group in fields(command):
            if is_dataclass(group.type):
                title = group.name.replace("_", " ").capitalize().replace("Pac bayes", "PAC-Bayes")
                yield f"### {title}\n\n{inspect.getdoc(group.type)}\n"
                yield from _flag_table(group.type)


def method_defaults() -> Iterator[str]:
    """Where each method's defaults differ from those in the tables of flags."""
    usual = asdict(runs.Config())
    yield "| `--method` | Its own defaults |\n|---|---|"
    for method in METHODS:
        table = {"task_column": "task", "target_column": "y", "trunk": "none"}
        columns = table if method == "pacoh" else {}
        own = asdict(runs.resolve(method=method, **columns))
        own |= {name: usual[name] for name in ("method", *columns)}
        flags = [f"`{_with_value(name, x)}`" for name, x in own.items() if x != usual[name]]
        yield f"| `{method}` | {', '.join(flags) or 'None'} |"


def _flag_table(group: Any) -> Iterator[str]:
    yield "| Flag | Default | Meaning |\n|---|---|---|"
    for field in fields(group):
        if not is_dataclass(field.type):
            meaning = field.metadata["help"]
            if get_origin(field.type) is Literal:
                meaning += f" One of {', '.join(f'`{x}`' for x in get_args(field.type))}."
            meaning = " ".join(meaning.split()).replace("|", r"\|")
            yield f"| {_spellings(field)} | {_default(field)} | {meaning} |"
    yield ""


def _spellings(field: Field[Any]) -> str:
    if tyro.conf.Positional in getattr(field.type, "__metadata__", ()):
        return f"`{field.name.upper()}`"
    flag = field.name.replace("_", "-")
    return f"`--{flag}`, `--no-{flag}`" if field.type is bool else f"`--{flag}`"


def _default(field: Field[Any]) -> str:
    if field.default is MISSING:
        return "Required"
    if follows := FOLLOWS.get(field.name):
        return f"As `--{follows.replace('_', '-')}`"
    if isinstance(field.default, bool):
        return "On" if field.default else "Off"
    return "" if field.default in {None, ""} else f"`{field.default}`"


def _with_value(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {value}"
