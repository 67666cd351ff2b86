"""A classifier's page agrees with its predictions, and keeps users' words as text."""

import base64
import hashlib
import json

import numpy as np
import pytest
from bs4 import BeautifulSoup

from metalearn import runs
from tests.backbones.tiny_texts import tickets, write_text_checkpoint

MARKUP = '</td></script><img src=x onerror="go()">&amp;'


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A classifier of texts, a quarter of whose labels are wrong; its page; and its examples."""
    root, (texts, labels) = tmp_path_factory.mktemp("page"), tickets(12)
    texts, labels[::4] = (
        [f"{text} {text} {text} {MARKUP}" for text in texts],
        np.roll(labels[::4], 3),
    )
    labels = [f"<b>{label}" for label in labels]
    trunk = f"hf:{write_text_checkpoint(root / 'model')}"
    classifier = runs.adapt(
        support=(texts, labels), trunk=trunk, out=root / "c", show_examples=True
    )
    page = BeautifulSoup((root / "c/report.html").read_text(), "html.parser")
    return classifier, page, dict(zip(texts, labels, strict=True))


def test_it_lists_the_doubtful_labels_with_their_texts(made):
    classifier, page, labels = made
    rows = [[cell.text for cell in row("td")] for row in page.table("tr")[1:]]
    texts, own, taken_for, _ = zip(*rows, strict=True)
    assert list(own) == [labels[text] for text in texts]
    assert list(taken_for) == [doubt.likelier for doubt in classifier.doubtful_labels]
    assert classifier.guarantee() in page.text


def test_each_stop_of_the_slider_counts_the_surest_answers(made):
    classifier, page, _ = made
    stops, scores = (
        json.loads(page.input["data-stops"]),
        classifier._evidence.held_out,
    )
    odds = np.exp(scores.outputs)
    order = np.argsort(-odds.max(1) / odds.sum(1))
    is_wrong = (odds.argmax(1) != scores.targets)[order]
    assert stops[-1][0] == len(order)
    assert [wrong for _, wrong, _ in stops] == [is_wrong[:count].sum() for count, *_ in stops]


def test_it_needs_no_other_file_and_runs_only_its_own_script(made):
    _, page, _ = made
    assert not page("b")
    assert [image["src"][:22] for image in page("img")] == 2 * ["data:image/png;base64,"]
    [script] = page("script")
    digest = base64.b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    assert page.find(attrs={"http-equiv": True})["content"].endswith(f"'sha256-{digest}'")


def test_a_classifier_with_no_certificate_says_so(tmp_path):
    runs.adapt(support=(np.eye(4), [0, 0, 1, 1]), certify=False, out=tmp_path / "c")
    page = BeautifulSoup((tmp_path / "c/report.html").read_text(), "html.parser")
    assert "No certificate. None was asked for." in page.text
    assert not page("input")
