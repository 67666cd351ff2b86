import runpy
import shutil

import pytest

from metalearn.runs import run
from metalearn.runs.reports import one_run
from tests.helpers import TINY_RUN, write_images, write_outside_code, write_vectors


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    return {**TINY_RUN, "data": write_images(tmp_path_factory.mktemp("data") / "stripes.npz")}


@pytest.fixture(scope="session")
def original(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("original")
    run(out=folder, **settings)
    return folder


@pytest.fixture(autouse=True)
def _plots_only_where_checked(request, monkeypatch):
    """Drawing is a third of a tiny run. `original` is made before this, and has its plots."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr(one_run, "draw_plots", lambda result, metrics: {})


@pytest.fixture
def finished(tmp_path, original):
    """A copy of a finished run, to change at will."""
    return shutil.copytree(original, tmp_path / "finished")


@pytest.fixture(scope="session")
def on_vectors(tmp_path_factory):
    """Settings with no trunk, which compile fastest."""
    data = write_vectors(tmp_path_factory.mktemp("data") / "vectors.npz")
    return TINY_RUN | {"data": data, "trunk": "none", "pretrain_epochs": 0}


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    return write_outside_code(tmp_path_factory.mktemp("outside"))


@pytest.fixture(scope="session")
def ridge(outside):
    return runpy.run_path(outside / "ridge.py")["Ridge"]
