"""CIFAR-100, on a small archive and a loopback server, and sets that TFDS has tfds_reader."""

import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import struct
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metalearn import InputError
from metalearn.data import load_dataset
from metalearn.data.readers import cifar100
from metalearn.data.readers import tfds as tfds_reader
from metalearn.data.readers.tfds import import_tfds

IMAGES = np.random.RandomState(0).randint(0, 256, (150, 32, 32, 3), np.uint8)
LABELS = np.arange(150, dtype=np.uint8) % 3
NAMES = ("apple", "bed", "cloud")


@pytest.fixture(scope="module")
def archive():
    planes = np.moveaxis(IMAGES, -1, 1).reshape(150, -1)
    records = np.column_stack([np.full(150, 9, np.uint8), LABELS, planes])
    members = {
        "fine_label_names.txt": "\n".join(NAMES).encode(),
        "train.bin": records[:130].tobytes(),
        "test.bin": records[130:].tobytes(),
    }
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in members.items():
            (member := tarfile.TarInfo(f"cifar-100-binary/{name}")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def replies(archive, monkeypatch):
    """The (body, promised length) that the server gives to each request, in turn."""
    queue = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, length = queue.pop(0)
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(cifar100, "URL", f"http://127.0.0.1:{server.server_port}/c.tar.gz")
        monkeypatch.setattr(cifar100, "SHA256", hashlib.sha256(archive).hexdigest())
        yield queue
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    """A prepared set."""
    tfds = import_tfds()

    class Tiny(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            image, label = (
                tfds.features.Image(shape=(32, 32, 3)),
                tfds.features.ClassLabel(names=NAMES),
            )
            features = tfds.features.FeaturesDict({"image": image, "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(range(130)),
                "test": self._generate_examples(range(130, 150)),
            }

        def _generate_examples(self, rows):
            for row in rows:
                yield row, {"image": Image.fromarray(IMAGES[row]), "label": int(LABELS[row])}

    builder = Tiny(data_dir=tmp_path / "prepared", file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)


def assert_whole(dataset):
    np.testing.assert_array_equal(dataset.inputs, IMAGES)
    np.testing.assert_array_equal(dataset.labels, LABELS)
    assert dataset.class_names == NAMES


def kept(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.name != ".lock"]


def test_a_bad_download_is_discarded_and_tried_again(archive, replies, cache, monkeypatch):
    monkeypatch.setattr(cifar100, "RETRIES", 0)
    replies += [(archive[:999], len(archive)), (archive[:999], 999)]
    for message in ("Can't download", "cut short or changed"):
        with pytest.raises(InputError, match=message):
            load_dataset("cifar100")
        assert not kept(cache)
    monkeypatch.setattr(cifar100, "RETRIES", 1)
    replies += [(archive[:999], len(archive)), (archive, len(archive))]
    assert_whole(load_dataset("cifar100"))
    assert_whole(load_dataset("cifar100"))


def test_with_no_network_the_way_round_works(archive, tmp_path, monkeypatch, caplog):
    """The local archive is not the official one, so it doesn't stand in for it."""
    (tmp_path / "c.tar.gz").write_bytes(archive)
    assert_whole(load_dataset(tmp_path / "c.tar.gz"))
    assert "not the official" in caplog.text
    monkeypatch.setattr(cifar100, "RETRIES", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(cifar100, "URL", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        with pytest.raises(InputError, match=r"another machine .* --data cifar-100-binary\.tar"):
            load_dataset("cifar100")


@pytest.mark.parametrize("end", [1000, -4])
def test_a_truncated_local_archive_is_refused(archive, tmp_path, cache, end):
    (tmp_path / "c.tar.gz").write_bytes(archive[:end])
    with pytest.raises(InputError, match="damaged or cut short"):
        load_dataset(tmp_path / "c.tar.gz")
    assert not kept(cache)


def test_a_prepared_set_is_found_by_name(folder):
    with pytest.raises(InputError, match="no prepared set 'my_set'"):
        load_dataset("tfds:my_set")
    shutil.copytree(folder, os.environ["TFDS_DATA_DIR"] + "/my_set/1.0.0")
    assert_whole(load_dataset("tfds:my_set"))


def edit_info(folder, change):
    info = json.loads((folder / "dataset_info.json").read_text())
    change(info)
    (folder / "dataset_info.json").write_text(json.dumps(info))


def test_lost_records_and_parquet_are_refused(folder):
    edit_info(folder, lambda info: info["splits"][0].update(shardLengths=["131"]))
    with pytest.raises(InputError, match="130 of its 131 records"):
        load_dataset(f"tfds:{folder}")
    edit_info(folder, lambda info: info.update(fileFormat="parquet"))
    with pytest.raises(InputError, match="parquet format"):
        load_dataset(f"tfds:{folder}")


def masked_crc(content):
    """CRC-32C bit by bit, masked as TFRecord's documentation says."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def test_tfrecord_files_are_read_and_checked(folder):
    edit_info(folder, lambda info: info.update(fileFormat="tfrecord"))
    for path in list(folder.glob("*.array_record-*")):
        shard = path.with_name(path.name.replace("array_record", "tfrecord"))
        with shard.open("wb") as file:
            for record in tfds_reader._array_records(path):
                length = struct.pack("<Q", len(record))
                file.write(length + masked_crc(length) + record + masked_crc(record))
        path.unlink()
    assert_whole(load_dataset(f"tfds:{folder}"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        load_dataset(f"tfds:{folder}")
