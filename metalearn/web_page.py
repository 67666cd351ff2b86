"""Builds a report as one HTML file that needs no other file and no network.

Every function that takes text escapes it, so users' names and texts stay text.
"""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from typing import NewType

from metalearn.text import printable

REPORT = "report.html"

Html = NewType("Html", str)

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: auto; padding: 1rem;
       color: #1c1c1c; background: white; overflow-wrap: break-word }
h1 { font-size: 1.5rem } h2 { font-size: 1.2rem; margin-top: 2.2rem }
img { max-width: 100%; display: block; margin: 1rem 0 } input { width: 100% }
div { overflow-x: auto } table { border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .3rem .7rem .3rem 0;
         border-bottom: 1px solid #ddd; white-space: pre-wrap; max-width: 32rem }
@media (max-width: 40rem) { th, td { font-size: .8rem; overflow-wrap: anywhere; min-width: 3rem } }
"""


def page(title: str, parts: Iterable[Html], script: str = "") -> bytes:
    """A whole file. A browser will run no script in it but this one, and will fetch nothing."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{digest}'"
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"{element('title', title)}<style>{_STYLE}</style>{element('h1', title)}",
            *parts,
            f"<script>{script}</script></html>\n",
        ]
    ).encode()


def element(tag: str, text: str) -> Html:
    """Some text in a tag, such as `p` or `h2`."""
    return Html(f"<{tag}>{html.escape(printable(text))}</{tag}>")


def paragraphs(lines: Iterable[str]) -> Html:
    """One for each line that isn't blank."""
    return Html("\n".join(element("p", line) for line in lines if line.strip()))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """On a narrow screen it scrolls, and the page doesn't."""
    lines = [[element("th", x) for x in headers], *([element("td", x) for x in y] for y in rows)]
    body = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in lines)
    return Html(f"<div><table>{body}</table></div>")


def picture(name: str, png: bytes) -> Html:
    """The file's content, within the page."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return Html(f'<img alt="{html.escape(name.removesuffix(".png"))}" src="{source}">')
