import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from metalearn.cli import main
from metalearn.runs.methods import METHODS
from tests.helpers import TINY_RUN, stripes, write_folders

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "files", "tasks"},
    {"bounds", "models", "coding"},
    {"learners", "data", "training"},
    {"evaluation"},
    {"runs"},
    {"cli"},
    {"__init__", "__main__"},
]
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]


def test_imports_run_downward():
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "metalearn").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("metalearn"):
                for alias in node.names:
                    other = f"{node.module}.{alias.name}".split(".")[1]
                    assert other == own or level[other] < level[own], f"{path} imports {other}"


def test_importing_has_no_side_effects():
    program = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
from metalearn import *
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
print([name for name in ("orbax", "tensorflow_datasets", "matplotlib") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def run_page(page, namespace):
    """Runs a page's Python and, in the guide, its commands."""
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_readme_and_each_page_that_goes_on_from_it_run_and_learn(
    readme, page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for folder, classes in {"collection": 12, "labelled": 3, "photos": 1}.items():
        images = stripes(classes, 12, seed=classes)
        write_folders(tmp_path / folder, {f"class {i}": each for i, each in enumerate(images)})
    for name, value in TINY_RUN.items():
        monkeypatch.setitem(METHODS["lml"].defaults, name, value)
    run_page(page, dict(readme))
