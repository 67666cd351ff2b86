"""Backbones against values recorded from PyTorch; their errors; and the stream of features."""

import hashlib
import json
import logging
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jax
import numpy as np
import optax
import pytest
from PIL import Image

import metalearn
from metalearn import InputError, runs
from metalearn.backbones import load_backbone
from metalearn.runs import embed
from tests.backbones import tiny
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
        ({"patch_size": 9}, "a multiple of 9"),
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
            _, owner, name, _, revision, file = self.path.split("/")
            is_known = (owner, name) == ("org", "tiny")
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
            self.wfile.write(self.do_HEAD())

        def log_message(self, *details):
            pass

    server = HTTPServer(("127.0.0.1", 0), Files)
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
    (exif := Image.Exif())[0x0112] = 6
    gradient.rotate(90).save(tmp_path / "phone.HEIC", exif=exif.tobytes(), quality=100)
    gradient.rotate(90).save(tmp_path / "turned.png")
    Image.new("RGB", (1, 3_000_000)).save(tmp_path / "strip.png")
    phone, turned, _ = backbone.embed(
        [tmp_path / x for x in ("phone.HEIC", "turned.png", "strip.png")]
    )
    assert np.abs(phone - upright).max() < 0.1 * np.abs(turned - upright).max()
