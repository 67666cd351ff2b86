"""Shows sentences, claims, tables and pictures: in a terminal, or as one page of HTML.

Both escape all text, so users' names and texts stay text.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple, TypeAlias

import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from metalearn.claims import Claim
from metalearn.text import printable

REPORT = "report.html"


class Table(NamedTuple):
    """Rows of text."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


class Heading(NamedTuple):
    """The start of a page's section."""

    text: str


class Picture(NamedTuple):
    """A plot, by its file's name and content."""

    name: str
    png: bytes


class Slider(NamedTuple):
    """Each stop has the answers, the mistakes and the least probability that is answered."""

    stops: Sequence[tuple[int, int, str]]


Block: TypeAlias = str | Claim | Table | Heading | Picture | Slider


def for_terminal(blocks: Iterable[Block]) -> Group:
    """What a Rich console prints. Headings, pictures and sliders are only for pages."""

    def text(words: object) -> Text:
        return Text(printable(str(words)))

    parts: list[RenderableType] = []
    for block in blocks:
        if isinstance(block, Table):
            columns = (rich.table.Column(text(x), overflow="fold") for x in block.headers)
            parts.append(table := rich.table.Table(*columns))
            for row in block.rows:
                table.add_row(*map(text, row))
        elif isinstance(block, str | Claim):
            parts.append(text(block))
    return Group(*parts)


def page(title: str, blocks: Iterable[Block]) -> bytes:
    """A whole file. A browser will run no script in it but the slider's, and will fetch nothing."""
    import jinja2

    pages = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["sha256"] = lambda script: hashlib.sha256(script.encode()).digest()
    template = pages.from_string((files("metalearn") / "page.html.jinja").read_text("utf-8"))
    return template.render(title=title, blocks=[(type(x).__name__, x) for x in blocks]).encode()
