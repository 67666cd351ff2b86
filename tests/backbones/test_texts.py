"""Text models give PyTorch's features, whatever else is packed beside a text."""

import json
import shutil
from contextlib import closing

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from metalearn import InputError
from metalearn.backbones import load_backbone
from metalearn.backbones.backbone import in_words
from metalearn.backbones.packing import packed_blocks
from metalearn.data.cache import FeatureCache
from metalearn.encoders.backbone import BackboneRecord
from tests.backbones import tiny_texts
from tests.backbones.tiny import write_pictures
from tests.backbones.tiny_texts import RECORDED, TEXTS, TOPICS, tickets, write_text_checkpoint
from tests.helpers import stripes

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


@pytest.mark.parametrize("name", tiny_texts.VARIANTS)
def test_a_checkpoints_further_settings_are_followed_unless_a_folder_is_older(name, tmp_path):
    def features(backbone):
        if name == "siglip-nested":
            return backbone.embed(write_pictures(tmp_path))
        if name == "siglip-2":
            return backbone.embed_names([x.upper() for x in TOPICS])
        return backbone.embed(TEXTS)

    def opened(record):
        return msgspec.json.decode(json.dumps(record), type=BackboneRecord).load(None)

    backbone = load_backbone(folder := tiny_texts.write_variant(tmp_path / "m", name))
    # This is what formats that saved two entries of the viewing read of it.
    shutil.copytree(folder, tmp_path / "plain")
    for file in ("tokenizer_config", "config_sentence_transformers", "processor_config"):
        (tmp_path / "plain" / f"{file}.json").unlink(missing_ok=True)
    plain = load_backbone(tmp_path / "plain")
    old = msgspec.to_builtins(BackboneRecord.of(plain))
    old |= {"name": str(folder), "viewing": [True, False]}
    np.testing.assert_array_equal(features(opened(old)), features(plain))
    np.testing.assert_allclose(features(backbone)[:, :8], EXPECTED[name], atol=2e-5)
    assert (backbone.digest == plain.digest) == (name == "siglip-2")  # Its images' are the same.
    new = opened(msgspec.to_builtins(BackboneRecord.of(backbone)))
    np.testing.assert_array_equal(features(new), features(backbone))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tokenizer_config.json": {"truncation_side": "left"}}, "truncation_side is left"),
        ({"sentence_bert_config.json": {"processing_kwargs": {"a": 1}}}, "processing_kwargs"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "q"}}, "lacks 'prompts'"),
        (
            {"config_sentence_transformers.json": tiny_texts.PROMPTS}
            | {"1_Pooling/config.json": {"include_prompt": False}},
            "leaves out the prompt",
        ),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_backbone(tiny_texts.change_files(write_text_checkpoint(tmp_path / "m"), changes))


def test_the_first_berts_names_for_its_weights_are_read(tmp_path):
    weights = load_file(file := write_text_checkpoint(tmp_path / "m") / "model.safetensors")
    names = (x.replace("rm.weight", "rm.gamma").replace("rm.bias", "rm.beta") for x in weights)
    save_file({f"bert.{x}": y for x, y in zip(names, weights.values(), strict=True)}, file)
    found = load_backbone(file.parent).embed(TEXTS)
    np.testing.assert_allclose(found[:, :8], EXPECTED["bert"], atol=2e-5)


def test_a_text_has_the_same_features_alone_and_from_the_cache(tmp_path, monkeypatch):
    backbone, texts = load_backbone(write_text_checkpoint(tmp_path / "m", "mpnet")), tickets(60)[0]
    together = backbone.embed([*texts, texts[0], *[""] * 300])
    np.testing.assert_array_equal(together[0], together[180])
    np.testing.assert_array_equal(backbone.embed(texts[::-1]), together[179::-1])
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "other"))
    for row in (7, 100, 179):
        np.testing.assert_allclose(backbone.embed([texts[row]])[0], together[row], atol=1e-6)


def test_embedding_without_the_cache_leaves_nothing_on_the_disk(tmp_path):
    texts = load_backbone(write_text_checkpoint(tmp_path / "t")), np.array(TEXTS, object)
    images = (
        load_backbone(write_text_checkpoint(tmp_path / "i", "siglip")),
        stripes(1, 2)[0, ..., None],
    )
    found = [backbone._embedder(inputs, cache=False)[0] for backbone, inputs in (texts, images)]
    assert not (tmp_path / "cache").exists()
    for (backbone, inputs), features in zip((texts, images), found, strict=True):
        np.testing.assert_array_equal(backbone.embed(inputs), features)


def test_the_cache_drops_its_oldest_rows_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("metalearn.data.cache._MOST_BYTES_OF_FEATURES", 200_000)
    with closing(FeatureCache("a")) as first, closing(FeatureCache("b")) as second:
        for number in range(300):
            first.put({b"%d" % number: b"a" * 1500})
            second.put({b"%d" % number: b"b" * 1500})
        assert first.get(b"0") is None
        assert (first.get(b"280"), second.get(b"280")) == (b"a" * 1500, b"b" * 1500)
    assert sum(x.stat().st_size for x in tmp_path.glob("cache/features/*")) < 220_000


def test_the_unknown_share_of_a_text_counts_its_letters(tmp_path):
    backbone = load_backbone(write_text_checkpoint(tmp_path / "m"))
    shares = backbone.unknown_shares(["my card", "", "บัตร", "card abcdefghijkl", "雨 雨"])
    assert shares.tolist() == [0, 0, 1, 0.75, 1]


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
