import ast
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from metalearn.cli.commands import COMMANDS
from tests.surface import surface

ROOT = Path(__file__).parents[1]
LAYERS = {
    "metalearn": [
        {"errors", "text", "defaults", "meshes", "lazy"},
        {"compiling", "files", "platforms", "plot_labels", "records", "tasks", "web_page"},
        {"bounds", "models", "coding"},
        {"learners", "data", "training"},
        {"evaluation", "backbones", "migrations"},
        {"encoders"},
        {"classifiers"},
        {"runs"},
        {"cli"},
        {"__init__", "__main__"},
    ],
    "metalearn.runs": [
        {"code_digest"},
        {"own_code", "settings", "descriptions"},
        {"records", "embedding", "inputs"},
        {"methods", "trunks", "sources", "store"},
        {"stages"},
        {"evaluators"},
        {"pipeline", "loading", "transfer", "handover", "reports"},
        {"adapting", "sweeps"},
        {"__init__"},
    ],
    "metalearn.classifiers": [
        {"calibration", "confusion", "extent", "fine_tuning", "networks", "predictor"}
        | {"small_fit"},
        {"evidence", "guarantees", "names"},
        {"pictures", "report_page", "starting_point", "tuned_head"},
        {"folder", "learning"},
        {"decisions", "scorecard"},
        {"scoring"},
        {"classifier"},
        {"fitting"},
        {"estimator"},
        {"__init__"},
    ],
    "metalearn.learners": [
        {"interface", "optimizers", "validity"},
        {"head_loss", "solver"},
        {"pac_bayes", "gradient_based", "fine_tuning", "logistic", "pretraining"},
        {"pacoh"},
        {"__init__"},
    ],
}
UPWARD = {
    # This rebuilds a user's own method, or the network of an old format.
    ("classifier.py", "metalearn.runs.handover.rebuilt_network"),
    # This is only an annotation.
    ("guarantees.py", "metalearn.classifiers.decisions.Decision"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_downward(package):
    level = {name: number for number, layer in enumerate(LAYERS[package]) for name in layer}
    folder = ROOT.joinpath(*package.split("."))
    for path in folder.rglob("*.py"):
        own = path.relative_to(folder).parts[0].removesuffix(".py")
        for name in (name for name in imports(path) if name.startswith(f"{package}.")):
            other = name.removeprefix(f"{package}.").split(".")[0]
            is_allowed = other == own or (path.name, name) in UPWARD
            assert is_allowed or level[other] < level[own], f"{path} imports {name}"


def test_the_public_surface_is_the_recorded_one():
    assert list(surface()) == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_the_experiments_import_only_public_names():
    lines = (ROOT / "tests/surface.txt").read_text().splitlines()
    public = {"metalearn.runs", *(line.partition("(")[0] for line in lines)}
    used = {name for path in ROOT.glob("experiments/**/*.py") for name in imports(path)}
    assert {name for name in used if name.startswith("metalearn.")} <= public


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
