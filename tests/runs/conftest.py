import shutil

import pytest

from metalearn.runs import run
from tests.helpers import TINY_RUN, write_images


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    return {**TINY_RUN, "data": write_images(tmp_path_factory.mktemp("data") / "stripes.npz")}


@pytest.fixture(scope="session")
def original(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("original")
    run(out=folder, **settings)
    return folder


@pytest.fixture
def finished(tmp_path, original):
    """A copy of a finished run, to change at will."""
    return shutil.copytree(original, tmp_path / "finished")
