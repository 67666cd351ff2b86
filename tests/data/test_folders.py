import msgspec
import numpy as np
import pytest
from PIL import Image

from metalearn import InputError
from metalearn.data import load_dataset
from metalearn.data.readers import images, loading
from metalearn.encoders import ImageEncoder
from tests.helpers import stripes, write_folders

ORANGE, GREY, WHITE = (240, 120, 0), (100, 100, 100), (255, 255, 255)


def plain(mode="RGB", colour=ORANGE):
    return Image.new(mode, (30, 20), colour)


def palette():
    image = Image.new("P", (30, 20), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return image


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "data", dict(zip("ab", stripes(2, 3), strict=True)))


@pytest.mark.parametrize(
    ("name", "image", "options", "shown"),
    [
        ("a b.JPG", plain(), {}, ORANGE),
        ("é.webp", plain(), {"lossless": True}, ORANGE),
        ("x.avif", plain(), {"quality": 100}, ORANGE),
        ("x.bmp", plain(), {}, ORANGE),
        ("misnamed.jpg", plain(), {"format": "PNG"}, ORANGE),
        ("grey.jpeg", plain("L", 100), {}, GREY),
        ("bits.png", plain("1", 1), {}, WHITE),
        ("palette.gif", palette(), {}, ORANGE),
        ("clear palette.png", palette(), {"transparency": 1}, WHITE),
        ("clear.png", plain("RGBA", (0, 0, 0, 0)), {}, WHITE),
        ("half.png", plain("LA", (0, 155)), {}, GREY),
        ("print.jpg", plain("CMYK", (15, 135, 255, 0)), {}, ORANGE),
        ("deep.png", plain("I;16", 100 * 257), {}, GREY),
        ("deep.TIF", plain("I;16B", 100 * 257), {}, GREY),
        ("deep.pgm", plain("I;16", 100 * 257), {}, GREY),
        ("float.tiff", plain("F", 100 / 255), {}, GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_image_loads_as_it_is_shown(root, name, image, options, shown):
    (root / "c").mkdir()
    image.save(root / "c" / name, **options)
    loaded = load_dataset(root, image_shape=(8, 8, 3)).select(["c"]).inputs
    np.testing.assert_allclose(loaded, np.broadcast_to(shown, (1, 8, 8, 3)), atol=2)


@pytest.mark.parametrize("ending", ["png", "jpg", "tif"])
def test_exif_rotation_is_applied(tmp_path, ending):
    upright = np.zeros((32, 16), np.uint8)
    upright[:16, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # To show it, turn it clockwise.
    (tmp_path / "a").mkdir()
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a" / f"x.{ending}", exif=exif)
    np.testing.assert_allclose(load_dataset(tmp_path).inputs[0, ..., 0], upright, atol=3)


def test_small_images_of_one_size_are_kept_exactly_and_mixed_ones_become_96(root):
    np.testing.assert_array_equal(load_dataset(root).inputs.reshape(2, 3, 16, 16), stripes(2, 3))
    plain().save(root / "a" / "colour.png")
    assert load_dataset(root).inputs.shape == (7, 96, 96, 3)


def test_a_wrapper_is_entered_and_what_is_skipped_is_counted(root, tmp_path, caplog):
    (root / "a").rename(root / "cafe\u0301 au lait ")
    for stray in ("README.txt", "data/b/RENAME2", "data/b/.DS_Store", "data/b/._00.png"):
        (tmp_path / stray).write_text("not an image")
    for folder in ("__MACOSX/data", "data/b/greg", "data/b/more", "data/empty"):
        (tmp_path / folder).mkdir(parents=True)
    for image in ("cover.png", "data/b/more/nested.png"):
        plain().save(tmp_path / image)
    (root / "b" / "loop").symlink_to(root)

    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("b", "café au lait")
    assert np.bincount(dataset.labels).tolist() == [4, 3]
    counts = "3 hidden, 1 outside any class folder, 1 stray (.txt), 2 stray (no ending)"
    assert f"7 files ({counts})." in caplog.text
    assert "the folders with no image, 'empty'" in caplog.text


def test_folders_without_classes_are_explained(root, tmp_path):
    write_folders(tmp_path / "test", {"a": stripes(1, 1)[0]})
    for path in (tmp_path, root / "a"):
        with pytest.raises(InputError, match="one folder for each class"):
            load_dataset(path)


@pytest.mark.parametrize("image", [plain("I", 200), plain("F", 4000.0)], ids=["I", "F"])
def test_a_32_bit_image_of_unknown_scale_is_refused(root, image):
    image.save(root / "a" / "raw.tif")
    with pytest.raises(InputError, match=r"raw\.tif \(its 32-bit values"):
        load_dataset(root)


def test_floats_keep_their_range_when_resized_and_another_scale_is_pointed_out(caplog):
    edges = np.float32(np.eye(8))[None, ..., None]
    encoder = ImageEncoder.like(images.resize_images(edges, (13, 13)))
    assert 0 <= encoder.range[0] < encoder.range[1] <= 1
    encoder.conform(edges)
    assert not caplog.text
    encoder.conform(255 * edges)
    assert "scaled in the same way" in caplog.text


@pytest.mark.parametrize("kept", [0, 20, 150])
def test_a_damaged_image_is_named(root, kept):
    (path := root / "b" / "01.png").write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"1 of 6 images: .*b/01\.png \(damaged"):
        load_dataset(root)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(root):
    (root / "a" / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    with pytest.raises(InputError, match=r"huge\.pgm \(20000×20000 is above the limit of 250,000"):
        load_dataset(root)


def test_the_photograph_of_a_200_megapixel_phone_is_not_refused():
    assert images.check_files([("photo", b"P5 16320 12240 255\n")]) == [(12240, 16320, 1)]


def test_decoded_images_are_cached_until_they_or_the_cache_change(root, tmp_path, monkeypatch):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return images.decode_images(*arguments)

    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "decode_images", counted)
    digest = load_dataset(root).digest
    assert (load_dataset(root).digest, len(calls)) == (digest, 1)

    (entry,) = (tmp_path / "cache" / "decoded").iterdir()
    damaged = bytearray(entry.read_bytes())
    damaged[1200] ^= 1
    entry.write_bytes(damaged)
    assert (load_dataset(root).digest, len(calls)) == (digest, 2)

    Image.new("L", (16, 16)).save(root / "a" / "00.png")
    assert not load_dataset(root).inputs[0].any()


def test_a_cache_that_cannot_be_written_stops_nothing(root, monkeypatch, caplog):
    monkeypatch.setenv("METALEARN_CACHE", str(root / "a" / "00.png"))
    assert len(load_dataset(root).labels) == 6
    assert "Can't cache" in caplog.text


def test_new_inputs_are_brought_to_the_trained_form():
    colour = np.broadcast_to(np.uint8(ORANGE), (2, 6, 6, 3))
    luma = 0.299 * 240 + 0.587 * 120
    as_bytes, as_floats = (
        ImageEncoder.like(np.ones((1, 4, 4, 1), kind)) for kind in (np.uint8, np.float32)
    )
    for given in (colour, np.float32(colour / 255)):
        np.testing.assert_allclose(as_bytes.conform(given), np.full((2, 4, 4, 1), luma), atol=1)
        np.testing.assert_allclose(255 * as_floats.conform(given), luma, atol=1)
    with pytest.raises(InputError, match="floats from 0 to 1"):
        as_bytes.conform(np.float32(colour))
    with pytest.raises(InputError, match="trained on floats from -2 to 2"):
        msgspec.structs.replace(as_floats, range=(-2, 2)).conform(colour)
