"""Text models give PyTorch's features, whatever else is packed beside a text."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metalearn import InputError
from metalearn.backbones import load_backbone
from metalearn.backbones.backbone import in_words
from metalearn.backbones.packing import packed_blocks
from tests.backbones.tiny import write_pictures
from tests.backbones.tiny_texts import RECORDED, TEXTS, TOPICS, tickets, write_text_checkpoint

EXPECTED = json.loads(RECORDED.read_text())["features"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", ["bert", "bert-cls", "bert-max", "mpnet"])
def test_features_are_those_of_sentence_transformers(name, tmp_path, caplog):
    backbone = load_backbone(write_text_checkpoint(tmp_path / "m", name))
    np.testing.assert_allclose(backbone.embed(TEXTS)[:, :8], EXPECTED[name], atol=2e-5)
    assert "Cut 1 of 6 texts short" in caplog.text


@pytest.mark.parametrize("side", [None, 48])
def test_siglip_reads_images_and_names_as_transformers_does(side, tmp_path):
    backbone = load_backbone(write_text_checkpoint(tmp_path / "m", "siglip"), image_size=side)
    found = backbone.embed(write_pictures(tmp_path))
    np.testing.assert_allclose(found[:, :8], EXPECTED[f"siglip {side}"], atol=2e-5)
    np.testing.assert_allclose(backbone.embed_names(TOPICS)[:, :8], EXPECTED["siglip"], atol=2e-5)


def test_a_text_has_the_same_features_alone_and_from_the_cache(tmp_path, monkeypatch):
    backbone, texts = load_backbone(write_text_checkpoint(tmp_path / "m", "mpnet")), tickets(60)[0]
    together = backbone.embed([*texts, texts[0], *[""] * 300])
    np.testing.assert_array_equal(together[0], together[180])
    np.testing.assert_array_equal(backbone.embed(texts[::-1]), together[179::-1])
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "other"))
    for row in (7, 100, 179):
        np.testing.assert_allclose(backbone.embed([texts[row]])[0], together[row], atol=1e-6)


@given(st.lists(st.integers(1, 16), min_size=1, max_size=80), st.integers(1, 4))
def test_packing_keeps_every_token_once(sizes, rows):
    texts = [list(range(100 * number, 100 * number + size)) for number, size in enumerate(sizes)]
    found = {}
    for packed, members in packed_blocks(texts, range(len(texts)), rows, 16):
        assert 0 < len(members) <= packed.capacity
        for slot, number in enumerate(members):
            assert packed.positions[packed.texts == slot].tolist() == list(range(sizes[number]))
            found[number] = found.get(number, []) + packed.tokens[packed.texts == slot].tolist()
    assert found == dict(enumerate(texts))


@pytest.mark.parametrize(
    ("name", "words"),
    [("card_lost", "card lost"), ("CardLost", "Card Lost"), ("056.dog", "dog"), ("3.5", "3.5")],
)
def test_names_are_read_as_words(name, words):
    assert in_words(name) == words


def test_what_a_model_cannot_read_is_refused(tmp_path):
    folder = write_text_checkpoint(tmp_path / "m")
    with pytest.raises(InputError, match="reads texts"):
        load_backbone(folder).embed(np.zeros((2, 32, 32, 3), np.uint8))
    with pytest.raises(InputError, match="Row 1 of the call is None"):
        load_backbone(folder).embed(["a", None])
    with pytest.raises(InputError, match="image-size"):
        load_backbone(folder, image_size=64)
    layers = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*layers, {"type": "x.Dense", "path": "3"}]))
    with pytest.raises(InputError, match="a Dense layer"):
        load_backbone(folder)
    (folder / "modules.json").unlink()  # A plain BERT is pooled by its mean.
    found = load_backbone(folder).embed(TEXTS[:1])[0]
    np.testing.assert_allclose((found / np.linalg.norm(found))[:8], EXPECTED["bert"][0], atol=2e-5)
