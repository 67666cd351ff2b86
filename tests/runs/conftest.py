import shutil

import pytest

from metalearn.runs import pipeline, run
from tests.helpers import TINY_RUN, write_images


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
        monkeypatch.setattr(pipeline, "draw_plots", lambda result, metrics: {})


@pytest.fixture
def finished(tmp_path, original):
    """A copy of a finished run, to change at will."""
    return shutil.copytree(original, tmp_path / "finished")
