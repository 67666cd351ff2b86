"""Writes users' names into plots, so that no two look alike."""

from collections.abc import Sequence

from metalearn.text import printable


def plot_labels(names: Sequence[str], width: int) -> tuple[list[str], list[str]]:
    """Each name in about so many characters, and the font families that can draw them.

    A character that no installed font has is written as its escape, and not drawn as a box.
    """
    from matplotlib import font_manager

    first = font_manager.FontProperties()
    families, lacking = list(first.get_family()), {*"".join(map(printable, names))}
    lacking -= _characters(font_manager.findfont(first))
    for font in font_manager.fontManager.ttflist if lacking else ():
        # Matplotlib's own last resort has a box for every character.
        is_plain = (font.weight, font.style) == (400, "normal") and "Last Resort" not in font.name
        if is_plain and lacking and (found := lacking & _characters(font.fname)):
            families, lacking = [*families, font.name], lacking - found
    escapes = {ord(x): ascii(x)[1:-1] for x in lacking}
    texts = [printable(name).translate(escapes) for name in names]
    labels = [_shortened(text, texts, width) for text in texts]
    if len({*labels}) < len({*names}):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    return labels, families


def _characters(path: str) -> set[str]:
    from matplotlib.font_manager import get_font

    return set(map(chr, get_font(path).get_charmap()))


def _shortened(text: str, others: Sequence[str], width: int) -> str:
    """Its start, and the place where it first differs from the name that is most like it."""
    if len(text) <= width:
        return text
    shared = max((_shared_length(text, x) for x in others if x != text), default=0)
    if shared < width - 4:
        return f"{text[: width - 1]}…"
    kept = width - width // 3 - 2
    start = min(shared - kept // 2, len(text) - kept)
    return f"{text[: width // 3]}…{text[start : start + kept]}{'…' * (start + kept < len(text))}"


def _shared_length(first: str, second: str) -> int:
    differences = (x != y for x, y in zip(first, second, strict=False))
    return [*differences, True].index(True)
