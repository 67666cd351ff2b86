"""Backbones against values recorded from PyTorch; their errors; and the stream of features."""

import hashlib
import json
import logging
import sqlite3
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import metalearn
from metalearn import InputError, runs
from metalearn.backbones import load_backbone
from metalearn.backbones.preprocessing import Preprocessing
from metalearn.data.readers.images import decode_images, picture_of
from metalearn.runs import embed
from tests.backbones import tiny, tiny_texts
from tests.helpers import cluster_tasks, refusal, stripes, write_folders


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    return tiny.write_checkpoint(tmp_path / "model", "dinov2")


@pytest.mark.parametrize(("name", "side"), tiny.CASES)
def test_features_match_those_recorded_from_pytorch(tmp_path, name, side):
    backbone = load_backbone(tiny.write_checkpoint(tmp_path / name, name), image_size=side)
    expected = json.loads(tiny.RECORDED.read_text())["features"][f"{name} {side}"]
    found = backbone.embed(tiny.write_pictures(tmp_path))
    np.testing.assert_allclose(found[:, :16], expected, atol=1e-4, rtol=1e-4)
    assert np.std(expected, axis=0).max() > 0.01


@pytest.mark.slow
def test_a_backbone_is_an_ordinary_trunk(tmp_path):
    backbone = load_backbone(tiny.write_checkpoint(tmp_path, "vit"))
    images = stripes(2, 6, side=32).reshape(1, 12, 32, 32, 1)
    tasks = cluster_tasks(1)
    tasks = tasks.replace(support=tasks.support.replace(inputs=images), query=None)
    learner = metalearn.proto(backbone.trunk, optax.sgd(0.1))
    state = learner.init(key := jax.random.key(0), tasks)
    adapted = learner.adapt(key, state, jax.tree.map(lambda leaf: leaf[0], tasks.support))
    np.testing.assert_allclose(adapted.memory.inputs, backbone.embed(images[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "architecture gpt2, which isn't supported"),
        ({"use_swiglu_ffn": True}, "its use_swiglu_ffn is True"),
        ({"hidden_size": 6}, "doesn't fit its config"),
        ({"num_hidden_layers": 3}, "doesn't fit its config"),
        ({"patch_size": 9}, "doesn't fit its config"),
    ],
)
def test_an_unsupported_model_is_named(folder, change, message):
    (folder / "config.json").write_text(json.dumps(tiny.CONFIGS["dinov2"][0] | change))
    with pytest.raises(InputError, match=message):
        load_backbone(folder).embed(stripes(1, 1)[0])


def test_only_whole_safetensors_are_read(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        load_backbone(folder).embed(stripes(1, 1)[0])
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="never read"):
        load_backbone(folder)


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """A hub on this machine that has the model `org/tiny`, at whatever commit it is told."""

    class Files(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, owner, name, _, revision, file = self.path.split("/", 5)
            if name == "gated":
                self.send_response(401)
                self.send_header("X-Error-Code", "GatedRepo")
                self.end_headers()
                return b""
            is_known = (owner, name) == ("org", "tiny")
            server.asked.append(file)
            if is_known and (file in server.refused or not (folder / file).exists()):
                self.send_response(403 if file in server.refused else 404)  # As a mirror does.
                self.end_headers()
                return b""
            content = (folder / file).read_bytes() if is_known else b""
            commit = server.commit if revision == "main" else revision
            self.send_response(200 if is_known else 404)
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
            for header in (headers if is_known else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(*header)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD()[: server.cut])

        def log_message(self, *details):
            pass

    server = HTTPServer(("127.0.0.1", 0), Files)
    server.cut, server.refused, server.asked = None, set(), []
    server.commit, address = "a" * 40, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield server
    server.shutdown()
    server.server_close()


def test_the_hub_is_needed_once_and_a_classifier_keeps_its_revision(
    hub, folder, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "metalearn")
    with pytest.raises(InputError, match="offers no such model"):
        load_backbone("hf:org/absent")
    support = metalearn.data.dataset_from_arrays(
        images := stripes(2, 3).reshape(6, 16, 16), [*"aaabbb"]
    )
    before = runs.adapt(support=support, trunk="hf:org/tiny", out=tmp_path / "c")
    assert "Downloading org/tiny" in caplog.text
    hub.commit = "b" * 40
    tiny.write_checkpoint(folder, "dinov2", seed=1)
    assert load_backbone("org/tiny").revision == "b" * 40
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    after = runs.Classifier.load(tmp_path / "c").predict(images)
    assert (after.probabilities == before.predict(images).probabilities).all()
    with pytest.raises(InputError, match="can't be reached, and org/other isn't in its cache"):
        load_backbone("hf:org/other")


def test_a_stopped_encoding_goes_on_and_a_damaged_row_is_made_again(folder, tmp_path):
    images, backbone = stripes(2, 100).reshape(200, 16, 16, 1), load_backbone(folder)
    stream = backbone._embedder

    def stop(done, new):
        if done >= 8:
            raise KeyboardInterrupt

    def encoded():
        counts = []
        features, _ = stream(images, lambda done, new: counts.append(new))
        return counts[-1], features

    with pytest.raises(KeyboardInterrupt):
        stream(images, stop)
    count, features = encoded()
    assert 0 < count <= 192
    assert encoded()[0] == 0
    (file,) = (tmp_path / "cache/features").iterdir()
    with sqlite3.connect(file) as database:
        database.execute("UPDATE rows SET value = zeroblob(56) WHERE rowid = 3")
    database.close()
    assert encoded()[0] == 1
    file.write_bytes(b"no database" * 999)
    count, again = encoded()
    assert count == 200
    np.testing.assert_allclose(again, features, atol=1e-6)


def test_embed_writes_names_and_any_classes(folder, tmp_path, capsys):
    photos = write_folders(tmp_path / "photos", dict(zip("ab", stripes(2, 2), strict=True)))
    out, trunk = tmp_path / "features.npz", f"hf:{folder}"
    for data, labels in ((photos, [*"aabb"]), (photos / "b", None), (photos / "a/00.png", None)):
        embed(data, trunk=trunk, out=out)
        with np.load(out) as saved:
            assert saved["files"].tolist() == (sorted(map(str, data.rglob("*.png"))) or [str(data)])
            assert (saved["x"] == load_backbone(folder).embed(saved["files"].tolist())).all()
            assert (saved["y"].tolist() if "y" in saved else None) == labels
    np.savez(out, x=np.ones((2, 2)), y=[0, 1])
    assert "already exists" in refusal(capsys, "embed", data=photos, trunk=trunk, out=out)
    other = tmp_path / "other.npz"
    assert "need no --trunk" in refusal(capsys, "embed", data=out, trunk=trunk, out=other)
    (photos / "a/01.png").write_text("broken")
    with pytest.raises(InputError, match=r"01.png \(damaged"):
        embed(photos, trunk=trunk)


def test_a_phones_heic_and_a_thin_strip_are_read(folder, tmp_path):
    backbone, gradient = load_backbone(folder), Image.linear_gradient("L").convert("RGB")
    gradient.save(tmp_path / "upright.png")
    (upright,) = backbone.embed([tmp_path / "upright.png"])
    # It is that gradient turned by 90°, with the EXIF orientation 6. No dependency writes HEIC.
    (tmp_path / "phone.HEIC").write_bytes(Path(__file__).with_name("gradient.heic").read_bytes())
    gradient.rotate(90).save(tmp_path / "turned.png")
    Image.new("RGB", (1, 3_000_000)).save(tmp_path / "strip.png")
    phone, turned, _ = backbone.embed(
        [tmp_path / x for x in ("phone.HEIC", "turned.png", "strip.png")]
    )
    assert np.abs(phone - upright).max() < 0.1 * np.abs(turned - upright).max()


def test_the_hubs_failures_get_a_message_or_the_cached_model(hub, monkeypatch):
    with pytest.raises(InputError, match="org/gated is gated"):
        load_backbone("org/gated")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.cut = 20
    with pytest.raises(InputError, match="can't be reached, and org/tiny isn't in its cache"):
        load_backbone("org/tiny")
    hub.cut = None
    digest = load_backbone("org/tiny").digest

    def refused(*arguments, **options):
        raise RuntimeError("407 Proxy Authentication Required")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refused)
    assert load_backbone("org/tiny").digest == digest
    with pytest.raises(InputError, match="407 Proxy"):
        load_backbone("org/other")


def test_a_refused_file_is_not_missing_and_a_missing_one_is_asked_for_once(hub, folder):
    tiny_texts.write_text_checkpoint(folder, "bert-cls")
    for file in ("modules.json", "config_sentence_transformers.json", "model.safetensors"):
        hub.refused = {file}
        with pytest.raises(InputError, match=f"{file}: .*403"):
            load_backbone("org/tiny")
    hub.refused = set()
    first, hub.asked = load_backbone("org/tiny"), []
    assert load_backbone("org/tiny", revision=first.revision).digest == first.digest
    assert hub.asked == []


def test_sharded_weights_give_the_same_features(folder):
    whole = load_backbone(folder).embed(images := stripes(1, 2)[0])
    weights = load_file(folder / "model.safetensors")
    places = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in {*places.values()}:
        save_file({x: weights[x] for x in weights if places[x] == shard}, folder / shard)
    (folder / "model.safetensors").unlink()
    (index := folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": places})
    )
    np.testing.assert_array_equal(load_backbone(folder).embed(images), whole)
    index.write_text(json.dumps({"weight_map": {"x": "../elsewhere.safetensors"}}))
    with pytest.raises(InputError, match="lie beside it"):
        load_backbone(folder)


@pytest.mark.parametrize(
    ("kind", "config", "expected"),
    [
        ("dinov2", {}, {"side": 224, "edge": 224, "resample": 3}),
        ("dinov2", {"size": 256, "do_center_crop": False}, {"side": 256, "edge": None}),
        ("dinov2", {"size": {"height": 256, "width": 256}}, {"edge": 256, "squeezes": True}),
        ("resnet", {"size": 224}, {"side": 224, "edge": 256, "resample": 3}),
        (
            "resnet",
            {"feature_extractor_type": "ViTFeatureExtractor"},
            {"edge": None, "resample": 2},
        ),
        ("vit", {"size": [32, 32], "rescale_factor": 2 / 255}, {"side": 32, "std": (0.25,) * 3}),
        ("vit", {"do_rescale": False, "do_normalize": False}, {"std": (1 / 255,) * 3}),
    ],
)
def test_a_processors_missing_keys_have_the_defaults_of_transformers(kind, config, expected):
    assert expected.items() <= vars(Preprocessing.of_transformers(config, kind)).items()


def test_narrow_levels_are_stretched_and_an_odd_tag_is_no_damage(folder, tmp_path, caplog):
    backbone, levels = load_backbone(folder), np.arange(256).reshape(16, 16)
    for name, values in {"8": levels.astype("u1"), "16": (30_000 + levels).astype("u2")}.items():
        (tmp_path / "c" / name).mkdir(parents=True)
        Image.fromarray(values).save(tmp_path / "c" / name / "1.png")
    np.testing.assert_allclose(*backbone.embed(sorted(tmp_path.glob("c/*/1.png"))), atol=1e-5)
    metalearn.data.load_dataset(tmp_path / "c")
    assert "1 image of 16 bits will have at most 16 grey levels" in caplog.text
    tags = struct.pack("<HHIHH", 0x112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.new("RGB", (30, 20)).save(tmp_path / "odd.jpg", dpi=(72, 72), exif=exif)
    assert picture_of("odd", (tmp_path / "odd.jpg").read_bytes()).size == (20, 30)


def png_of_16_bits(values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def tiff_of_16_bits(values, order="<", photometric=2, deflates=False, orientation=1):
    content = values.astype(f"{order}u2").tobytes()
    content = zlib.compress(content) if deflates else content
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if deflates else 1}
    tags |= {262: photometric, 273: 122, 274: orientation, 277: values.shape[2], 279: len(content)}
    listed = b"".join(struct.pack(f"{order}HHIHH", x, 3, 1, y, 0) for x, y in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + listed + bytes(4) + content


@pytest.mark.parametrize(
    "write",
    [
        png_of_16_bits,
        lambda x: png_of_16_bits(np.dstack([x, np.full(x.shape[:2], 65535)])),
        tiff_of_16_bits,
        lambda x: tiff_of_16_bits(x, ">"),
        lambda x: tiff_of_16_bits(x, ">", deflates=True),
        lambda x: tiff_of_16_bits(np.rot90(x), deflates=True, orientation=6),
    ],
)
def test_narrow_colour_is_stretched_with_all_its_bits(write, caplog):
    levels = np.random.RandomState(0).permutation(np.arange(288) % 256).reshape(8, 12, 3)
    for factor in (1, 16, 257):
        content = write(levels * factor)
        np.testing.assert_array_equal(picture_of("x", content).convert("RGB"), levels)
    former = picture_of("x", content := write(levels * 16), is_complete=False)
    np.testing.assert_array_equal(former.convert("RGB"), levels // 16)
    decode_images([("x", content)])
    assert "1 image of 16 bits" in caplog.text


@pytest.mark.parametrize("factor", [1, 257])
def test_a_tiff_whose_zero_is_white_is_not_inverted(factor):
    levels = np.arange(256).reshape(16, 16)
    content = tiff_of_16_bits(levels[..., None] * factor, photometric=0)
    np.testing.assert_array_equal(picture_of("x", content), 255 - levels)
    np.testing.assert_array_equal(picture_of("x", content, is_complete=False), levels)


def test_the_crop_is_mentioned_and_can_be_left_out(folder, tmp_path, caplog):
    images, labels = (
        np.random.default_rng(0).integers(0, 9, (12, 36, 64, 3), "u1"),
        np.arange(12) % 2,
    )
    images[labels == 1, :, :10] = 255
    runs.adapt(support=(images, labels), trunk=f"hf:{folder}")
    assert "about 57% is cropped away" in caplog.text
    runs.adapt(support=(images, labels), trunk=f"hf:{folder}", crop=False, out=tmp_path / "c")
    assert runs.Classifier.load(tmp_path / "c").predict(images).labels == list(map(str, labels))


def test_a_damaged_image_can_be_skipped(folder, tmp_path, caplog):
    found = runs.adapt(support=(stripes(2, 2).reshape(4, 16, 16), [*"aabb"]), trunk=f"hf:{folder}")
    (new := tmp_path / "new").mkdir()
    first, second, third = tiny.write_pictures(new)
    second.write_bytes(second.read_bytes()[:200])
    with pytest.raises(InputError, match="--skip-damaged"):
        found.predict(new)
    assert found.predict(new, skip_damaged=True).inputs == [str(first), str(third)]
    assert f"1 image that can't be read: {second}" in caplog.text
