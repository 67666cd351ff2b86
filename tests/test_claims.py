import base64
import hashlib
import json
from decimal import Decimal

import msgspec
import numpy as np
import pytest
from bs4 import BeautifulSoup
from rich.console import Console

from metalearn.claims import Claim, shown
from metalearn.rendering import Heading, Picture, Slider, Table, for_terminal, page
from metalearn.text import confidence

HOSTILE = "<script>alert(1)</script>\"'[bold]{{ 7 * 7 }}\x1b"
CERTIFICATE = Claim(kind="certificate", value=0.1201, delta=0.05, population="new rows")


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({}, "With 95% confidence, the error is at most 12.1% on new rows."),
        (
            {"kind": "forecast", "vacuous": True, "caveat": "Mind."},
            "Forecast: with 95% confidence, the error is at most 12.1% on new rows, which is "
            "vacuous: always giving the commonest answer would do as well. Mind.",
        ),
        (
            {"kind": "average", "delta": None, "says": "{} are covered", "unit": "level"},
            "On average over draws of the examples, 12.01% are covered on new rows.",
        ),
        ({"kind": "none", "caveat": "Too few."}, "No certificate. Too few."),
    ],
)
def test_a_claim_names_its_population_and_survives_saving(changes, sentence):
    claim = msgspec.structs.replace(CERTIFICATE, **changes)
    assert str(msgspec.json.decode(msgspec.json.encode(claim), type=Claim)) == sentence


def test_no_figure_reads_as_better_than_it_is():
    for value in (10 ** np.random.default_rng(0).uniform(-8, 0, 200)).tolist():
        assert 0 <= float(shown(value)[:-1]) / 100 - value <= 1e-3
        assert 0 <= float(shown(value, "number")) - value <= 1e-3 * value
        assert 0 <= 1 - Decimal(confidence(value)[:-1]) / 100 - Decimal(value) <= 0.01 * value


def test_text_stays_text():
    claim, escaped = Claim.refused(HOSTILE), HOSTILE.replace("\x1b", "\\x1b")
    blocks = [HOSTILE, claim, Heading(HOSTILE), Table([HOSTILE], [[HOSTILE]])]
    soup = BeautifulSoup(page(HOSTILE, [*blocks, Picture(HOSTILE, b"")]), "html.parser")
    assert not soup.find("script")
    assert soup.get_text().count(escaped) == 7
    assert soup.img["alt"] == escaped

    with (console := Console(width=200)).capture() as printed:
        console.print(for_terminal(blocks))
    assert printed.get().count(escaped) == 4


def test_the_policy_allows_the_sliders_script():
    soup = BeautifulSoup(page("A", [Slider([(1, 0, HOSTILE)])]), "html.parser")
    digest = base64.b64encode(hashlib.sha256(soup.script.string.encode()).digest()).decode()
    assert f"'sha256-{digest}'" in soup.find("meta", {"http-equiv": True})["content"]
    assert json.loads(soup.input["data-stops"]) == [[1, 0, HOSTILE]]
