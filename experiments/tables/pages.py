"""Finds a page's marked tables, and renders them as Markdown."""

import re
from importlib import import_module
from pathlib import Path

from experiments.tables.cells import Table

PAGES = sorted((Path(__file__).parents[2] / "docs" / "results").glob("*.md"))
MARKED_TABLE = re.compile(r"^<!-- table: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)


def rendered(page: Path) -> str:
    """The page's text, with each marked table built afresh."""
    module = import_module(f"experiments.tables.{page.stem.replace('-', '_')}")

    def table(mark: re.Match[str]) -> str:
        return f"<!-- table: {mark[1]} -->\n{_markdown(getattr(module, mark[1])())}"

    return MARKED_TABLE.sub(table, page.read_text(encoding="utf-8"))


def _markdown(table: Table) -> str:
    header, *rows = table
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
