import ast
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from metalearn.cli import main
from metalearn.cli.commands import COMMANDS
from metalearn.runs.stages.planning import Request
from tests.helpers import TINY_RUN, stripes, write_folders
from tests.surface import surface

ROOT = Path(__file__).parents[1]
LAYERS = {
    "metalearn": [
        {"errors"},
        {"files", "tasks"},
        {"bounds", "models", "coding"},
        {"learners", "data", "training"},
        {"evaluation", "backbones"},
        {"runs"},
        {"cli"},
        {"__init__", "__main__"},
    ],
    "metalearn.runs": [
        {"text"},
        {"own_code", "progress"},
        {"settings", "descriptions"},
        {"embedding"},
        {"methods", "trunks", "sources", "store"},
        {"stages"},
        {"evaluators"},
        {"pipeline", "transfer", "classifiers", "reports"},
        {"__init__"},
    ],
    "metalearn.learners": [
        {"interface", "optimizers", "validity"},
        {"head_loss"},
        {"pac_bayes", "gradient_based", "logistic", "pretraining", "shrunk_mean"},
        {"__init__"},
    ],
}
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]
LONG_PAGES = {"your-own.md", "extending.md"}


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
            assert other == own or level[other] < level[own], f"{path} imports {name}"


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
from metalearn import *
from metalearn.runs import *
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
seldom = "orbax tensorflow_datasets matplotlib pyarrow duckdb sklearn scipy huggingface_hub".split()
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


def run_page(page, namespace):
    """Runs a page's Python and, in the guide, its commands."""
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            if named := re.match(r"# (\w+\.py)\n", block):
                Path(named[1]).write_text(block)
            exec(block, namespace)
        elif page.name == "your-own.md":
            for line in block.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
    query = namespace["task"].query
    assert (namespace["logits"].argmax(-1) == query.targets).mean() > 1.5 / query.num_classes
    return namespace


@pytest.fixture(scope="module")
def readme():
    return run_page(ROOT / "README.md", {"__name__": __name__})


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(x, marks=pytest.mark.slow if x.name in LONG_PAGES else (), id=x.name)
        for x in PAGES
    ],
)
def test_the_readme_and_each_page_that_goes_on_from_it_run_and_learn(
    readme, page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for folder, classes in {"collection": 12, "labelled": 3, "photos": 1}.items():
        images = stripes(classes, 12, seed=classes)
        write_folders(tmp_path / folder, {f"class {i}": each for i, each in enumerate(images)})
    if page.name == "your-own.md":
        tiny = TINY_RUN | {"validation_tasks": 3, "queries": 30}
        of = Request.of
        monkeypatch.setattr(Request, "of", lambda given: of(tiny | given))
    run_page(page, dict(readme))
