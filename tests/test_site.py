"""The site builds strictly, and its reference has every public name and flag."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.public import flags, public_names

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.check_call([sys.executable, "-m", "mkdocs", "build", "-d", folder], cwd=ROOT)
    return folder


def reference(site, name):
    return (site / f"docs/reference/{name}.html").read_text()


def test_every_public_name_has_an_entry(site):
    pages = reference(site, "everyday") + reference(site, "building-blocks")
    pages = pages.replace("runs.run.run", "runs.run")
    names = set(dict(public_names()))
    assert len(names) > 100
    assert names - set(re.findall(r'<h\d [^>]*id="([^"]+)"', pages)) == set()


def test_every_flag_has_a_row_under_its_command(site):
    listed = set()
    for section in reference(site, "commands").split('<h2 id="metalearn-')[1:]:
        command = section.partition('"')[0]
        first_cells = "".join(re.findall(r"<tr>\s*<td>(.*?)</td>", section))
        listed |= {(command, x) for x in re.findall(r"--[\w-]+", first_cells)}
    assert listed == set(flags())


def test_every_picture_and_script_is_in_the_site(site):
    sources = {
        page.parent / source
        for page in site.glob("**/*.html")
        if page.name != "404.html"  # It is served from any path, so its links are absolute.
        for source in re.findall(r'<(?:img|script) [^>]*src="([^"]+)"', page.read_text())
    }
    assert {path.suffix for path in sources} == {".js", ".png", ".svg"}
    assert [path for path in sources if not path.is_file()] == []
