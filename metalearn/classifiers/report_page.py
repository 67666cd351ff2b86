"""A classifier's `report.html`: its guarantee, its held-out mistakes, and its pictures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metalearn import web_page
from metalearn.classifiers.confusion import Confusion
from metalearn.classifiers.evidence import top_log_odds
from metalearn.data import Dataset
from metalearn.data.dataset import InputKind
from metalearn.text import counted
from metalearn.web_page import Html, element, paragraphs, picture, table

_MOST_MISTAKES, _LONGEST_TEXT, _MOST_STOPS = 200, 300, 500
_SLIDER = Html(
    '<input id="share" type="range" min="0" aria-label="The share of examples that is answered">'
    '<p id="reading" aria-live="polite"></p>'
)
_SCRIPT = """
const stops = STOPS, all = stops.at(-1)[0], slider = document.getElementById("share");
const percent = share => (100 * share).toFixed(1) + "%";
slider.max = stops.length - 1;
slider.value = slider.max;
(slider.oninput = () => {
  const [answered, wrong, least] = stops[slider.value];
  document.getElementById("reading").textContent =
    `Answering the surest ${percent(answered / all)}, down to a probability of ${least}, ` +
    `gets ${wrong} of ${answered} wrong: an error of ${percent(wrong / answered)}.`;
})();
"""


class Tested(NamedTuple):
    """The `rows` of the `listed` examples that a fit never saw, and its outputs for them.

    Unless it `shows_examples`, the page has only the examples' `files`, and none of their content.
    """

    listed: Dataset
    rows: np.ndarray
    outputs: np.ndarray
    shows_examples: bool


def report_page(
    title: str,
    summary: Sequence[str],
    details: Sequence[str],
    tested: Tested | None,
    pictures: dict[str, bytes],
) -> bytes:
    """The page. Only a classifier of classes that was `tested` has mistakes and a slider."""
    parts, script = [paragraphs(summary)], ""
    if tested:
        script = _SCRIPT.replace("STOPS", json.dumps(_stops(tested)))
        note = (
            "Move the slider to leave out the least sure answers. This is measured on the held-out "
            "examples, and is no guarantee. For a certified error, give predict --max-error."
        )
        parts += [element("h2", "Answering fewer"), paragraphs([note]), _SLIDER]
        parts += [element("h2", "Held-out mistakes"), *_mistakes(tested)]
    parts += [picture(name, png) for name, png in reversed(pictures.items())]
    if tested:
        parts += [element("h2", "Each class"), _classes(tested)]
    parts += [element("h2", "What the guarantees cover"), paragraphs(details)]
    return web_page.page(title, parts, script)


def _stops(tested: Tested) -> list[tuple[int, int, str]]:
    """The answers, the mistakes and the least probability, as less sure inputs are taken in."""
    odds, levels = np.unique_inverse(-top_log_odds(tested.outputs))  # Ties are answered together.
    answered, wrong = np.bincount(levels).cumsum(), np.bincount(levels, _is_wrong(tested)).cumsum()
    kept = np.unique(np.linspace(0, len(odds) - 1, _MOST_STOPS).round().astype(int))
    return [(int(answered[x]), int(wrong[x]), _probability(-odds[x])) for x in kept]


def _mistakes(tested: Tested) -> list[Html]:
    (listed, rows, outputs, _), names = tested, tested.listed.class_names
    odds, wrong = top_log_odds(outputs), np.flatnonzero(_is_wrong(tested))
    if not len(wrong):
        return [paragraphs([f"It got all {len(rows):,} right."])]
    shown = wrong[np.argsort(-odds[wrong], kind="stable")][:_MOST_MISTAKES]
    cells = [
        (
            _example(listed, rows[x]) if tested.shows_examples else listed.files[rows[x]],
            names[listed.labels[rows[x]]],
            names[outputs[x].argmax()],
            _probability(odds[x]),
        )
        for x in shown
    ]
    note = f"It made {counted(len(wrong), 'mistake')} on {len(rows):,} examples. "
    note += "The surest come first" if len(shown) == len(wrong) else "These are the surest"
    headers = "Example", "Its class", "Taken for", "Probability"
    return [paragraphs([f"{note}, since those are often wrong labels."]), table(headers, cells)]


def _classes(tested: Tested) -> Html:
    (listed, rows, outputs, _), names = tested, tested.listed.class_names
    right, held_out, _ = Confusion.of(names, listed.labels[rows], outputs.argmax(1)).totals()
    sizes = np.bincount(listed.labels, minlength=len(names))
    order = np.argsort((right + (held_out == 0)) / held_out.clip(min=1), kind="stable")
    cells = [(names[x], f"{right[x]} of {held_out[x]}", f"{sizes[x]:,}") for x in order]
    return table(("Class", "Right when held out", "Examples"), cells)


def _example(listed: Dataset, row: int) -> str:
    if InputKind.of(listed.inputs) is InputKind.TEXTS:
        text = " ".join(listed.inputs[row].split())
        return text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT)
    return Path(listed.files[row]).name if listed.files else f"row {row}"


def _is_wrong(tested: Tested) -> np.ndarray:
    return tested.outputs.argmax(1) != tested.listed.labels[tested.rows]


def _probability(log_odds: float) -> str:
    return f"{np.exp(-np.logaddexp(0, -log_odds)):.4f}"
