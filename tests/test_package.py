import ast
import graphlib
import pkgutil
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import metalearn
from metalearn.cli.commands import COMMANDS
from tests.public import PACKAGES, flags, public_names

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
# A folder imports only from the rows below its own. Under them all lie the top-level modules.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"runs"},
    {"classifiers"},
    {"encoders", "migrations"},
    {"backbones"},
    {"evaluation"},
    {"learners", "data", "training"},
    {"bounds", "models", "coding"},
]


def imports(path):
    """In full, also those inside functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def import_graph():
    """Each module of the package, and those of them that it imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("metalearn/**/*.py")
    }

    def module_of(name):
        return name if name in paths else name.rpartition(".")[0]

    return {own: set(map(module_of, imports(path))) & paths.keys() for own, path in paths.items()}


def test_imports_run_downward():
    depth = {folder: number for number, row in enumerate(LAYERS) for folder in row}
    assert {x.parent.name for x in ROOT.glob("metalearn/*/__init__.py")} <= depth.keys()

    def folder(module):
        name = f"{module}.__init__".split(".")[1]
        return name if name in depth else None

    def runs_upward(own, other):
        return own != other and depth.get(other, len(LAYERS)) <= depth.get(own, len(LAYERS))

    pairs = [(own, other) for own, others in import_graph().items() for other in others]
    assert [pair for pair in pairs if runs_upward(*map(folder, pair))] == []


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(import_graph()).prepare()  # Its CycleError names the circle.


def test_every_name_that_the_manual_shows_exists():
    def exists(name):
        try:
            pkgutil.resolve_name(f"metalearn.{name}")
        except (AttributeError, ImportError):
            return False
        return True

    in_full = r"(?<![\w./-])metalearn\.(\w[\w.]*\w)"
    by_package = rf"`((?:{'|'.join(PACKAGES.split())})\.\w+)[`(]"
    text = "\n".join(page.read_text() for page in MANUAL)
    shown = {*re.findall(in_full, text), *re.findall(by_package, text)}
    assert {"lml", "runs.adapt", "learners.gradient_learner"} <= shown
    assert sorted(name for name in shown if not exists(name)) == []


def test_every_flag_that_the_manual_gives_a_command_exists():
    text = "\n".join(page.read_text() for page in MANUAL).replace("\\\n", " ")
    lines = re.findall(rf"\bmetalearn ({'|'.join(COMMANDS)}) ([^`#|\n]*)", text)
    shown = {(name, flag) for name, rest in lines for flag in re.findall(r"--[a-z][\w-]*", rest)}
    assert ("adapt", "--support") in shown
    assert {each for each in shown if each[1] != "--help"} - set(flags()) == set()


def test_the_experiments_import_only_public_names():
    public = {"metalearn.runs", *dict(public_names())}
    used = {name for path in ROOT.glob("experiments/**/*.py") for name in imports(path)}
    assert {name for name in used if name.startswith("metalearn.")} <= public


def test_the_version_is_the_installed_one():
    assert metalearn.__version__ == version("metalearn")


def test_importing_has_no_side_effects():
    program = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import metalearn
[getattr(metalearn, name) for name in metalearn.__all__ if name != "FewShotClassifier"]
from metalearn.runs import *
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
seldom = "orbax tensorflow_datasets matplotlib pyarrow bs4 sklearn scipy huggingface_hub".split()
print([name for name in seldom if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_help_and_the_version_load_no_large_library():
    program = """
import contextlib, sys
from metalearn.cli import main
from metalearn.cli.commands import COMMANDS
for arguments in [["--version"], ["--help"], *([name, "--help"] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main(arguments)
print([name for name in ("jax", "numpy") if name in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith(f"metalearn {version('metalearn')}\n")
    assert printed.count("usage: metalearn") == 1 + len(COMMANDS)
    assert printed.endswith("\n[]\n")
