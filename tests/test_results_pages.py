"""Every measured figure in the results pages, and in the README, comes from a result file."""

import re
from pathlib import Path

import pytest

from experiments.tables import cells
from experiments.tables.pages import MARKED_TABLE, PAGES, rendered

ROOT = Path(__file__).parents[1]
OVERVIEW = ROOT / "docs/results.md"
NOT_MEASURED = re.compile(
    r"""```.*?``` | `[^`]*` | \]\([^)]*\)          # Code, and the target of a link
    | [α-ω]\S*\ =\ [\d.]+ | 95%\ interval          # A setting, as in δ = 0.05
    | (Section|Python|JAX|PyTorch)\s[\d.]+""",
    re.DOTALL | re.VERBOSE,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def figures(text):
    """The decimals and percentages, without their signs."""
    return set(re.findall(r"\d+\.\d+%?|\d+%", NOT_MEASURED.sub("", text)))


def in_marked_tables(text):
    return figures("".join(table[0] for table in MARKED_TABLE.finditer(text)))


def unsupported(text):
    """The figures of unmarked tables, and those of the prose that no marked table has."""
    rest = MARKED_TABLE.sub("", text)
    unmarked = "\n".join(re.findall(r"^\|.*", rest, re.MULTILINE))
    return figures(unmarked) | (figures(rest) - in_marked_tables(text))


@each_page
def test_the_tables_are_those_of_the_result_files(page):
    assert page.read_text() == rendered(page), "Run `python -m experiments.tables`."


@pytest.mark.parametrize("page", [OVERVIEW, *PAGES], ids=lambda page: page.name)
def test_every_figure_is_in_a_marked_table(page):
    assert not unsupported(page.read_text())


def test_the_headline_figures_are_in_the_tables():
    headlines = figures((ROOT / "README.md").read_text().split("\n## Results")[1])
    assert headlines
    assert not headlines - in_marked_tables("".join(page.read_text() for page in PAGES))


@each_page
def test_the_overview_lists_the_page_and_its_links_lead_somewhere(page):
    assert f"(results/{page.name})" in OVERVIEW.read_text()
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("It errs 2.0%, at δ = 0.05, with `--lr 0.1`.", set()),
        ("It errs 2.1%, or 0.021, or 2%.", {"2.1%", "0.021", "2%"}),
        ("| Error |\n|---|\n| 2.0% |", {"2.0%"}),
    ],
)
def test_a_stray_figure_is_found(text, found):
    assert unsupported(f"<!-- table: a -->\n| Error |\n|---|\n| 2.0% |\n\n{text}\n") == found


def test_an_edited_table_is_restored(tmp_path):
    text = (ROOT / "docs/results/baselines.md").read_text()
    (page := tmp_path / "baselines.md").write_text(text.replace("98.2%", "99.9%"))
    assert page.read_text() != rendered(page) == text


def test_bounds_are_rounded_up():
    assert [cells.bound(x) for x in (0.2451, 0.07, 1)] == ["0.246", "0.070", "1.000"]
