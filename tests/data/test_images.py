import logging
import os
import struct

import numpy as np
import pytest
from PIL import Image

import ontrain
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.images import image_dataset
from ontrain.graph import Port

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def save(tmp_path):
    def save(name, image=PIXELS, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(tmp_path / name, **options)

    return save


@pytest.fixture
def read(tmp_path):
    def read(shape=(4, 6, 3), input_range=(0, 255), **options):
        return image_dataset(tmp_path, Port("x", shape, "float32"), PictureOptions(input_range, **options), None)

    return read


def test_subfolders_are_classes_and_stray_files_are_skipped(tmp_path, save, read, caplog):
    for name in ("dog/a.png", "dog/more/b.PNG", "cat/a.bmp", "__MACOSX/a.png", ".hidden/a.png", "loose.png"):
        save(name)
    for name in (".DS_Store", "cat/Thumbs.db", "cat/._a.png", "cat/notes.txt"):
        (tmp_path / name).write_text("junk")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    caplog.set_level(logging.INFO, "ontrain")
    data = read()
    assert (data.classes, data.y.tolist()) == (("cat", "dog"), [0, 1, 1])
    np.testing.assert_array_equal(data.x[:], [PIXELS] * 3)
    assert "notes.txt" in caplog.text and "loose.png" in caplog.text and "Thumbs" not in caplog.text


def test_layout_and_channels_follow_the_model(save, read):
    save("a/1.png")
    np.testing.assert_array_equal(read((3, 4, 6)).x[0], PIXELS.transpose(2, 0, 1))
    for shape in ((4, 6, 1), (1, 4, 6), (4, 6)):
        np.testing.assert_allclose(read(shape).x[0], (PIXELS @ [0.299, 0.587, 0.114]).reshape(shape), atol=0.51)
    with pytest.raises(ontrain.DataError, match="not images"):
        read((42,))


def test_a_large_photo_is_resized(save, read):
    photo = np.zeros((400, 900, 3), np.uint8)
    photo[:200, :, 0] = photo[:, 450:, 2] = 255
    save("a/1.jpg", photo, quality=95)
    corners = read((8, 12, 3)).x[0][::7, ::11]
    np.testing.assert_allclose(corners, [[[255, 0, 0], [255, 0, 255]], [[0, 0, 0], [0, 0, 255]]], atol=4)


def test_exif_rotation_is_applied(save, read):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    save("a/1.png", np.rot90(PIXELS), exif=exif)
    np.testing.assert_array_equal(read().x[0], PIXELS)


def test_sixteen_bits_palettes_and_transparency(save, read):
    save("a/1.png", np.full((4, 6), 100 * 257, np.uint16))
    save("a/2.gif", Image.new("RGB", (6, 4), (10, 20, 30)))
    save("a/3.png", Image.new("RGBA", (6, 4), (1, 2, 3, 0)))
    assert read().x[:][:, 0, 0].tolist() == [[100] * 3, [10, 20, 30], [255] * 3]


def test_flips_depend_on_the_index_and_the_seed_alone(save, read):
    for n in range(20):
        save(f"a/{n}.png")
    x, everything = read(flip=True).x, np.arange(20)
    batch = x.augmented(everything, 1)
    mirrored = [np.array_equal(image, PIXELS[:, ::-1]) for image in batch]
    assert 3 < sum(mirrored) < 17
    np.testing.assert_array_equal(batch[np.logical_not(mirrored)], x[np.logical_not(mirrored)])
    np.testing.assert_array_equal(x.augmented(everything[::-3], 1), batch[::-3])
    assert not np.array_equal(x.augmented(everything, 2), batch)
    assert x.varies and not read().x.varies


def test_a_crop_keeps_at_least_its_share(save, read):
    save("a/1.png", np.tile(np.arange(256, dtype=np.uint8), (8, 1)))
    x = read((8, 64), crop=0.5).x
    spans = [np.ptp(x.augmented(np.array([0]), seed)) for seed in range(40)]
    assert 124 <= min(spans) < 150 and max(spans) > 230


NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@pytest.mark.parametrize("name", ["a.jpg", "progressive.jpg", "a.png", "a.bmp", "a.tif", "a.webp", "a.gif", "a.ppm"])
def test_a_truncated_image_is_named_before_any_is_used(tmp_path, save, read, name):
    save(f"a/{name}", NOISE, **{"progressive": True} if name.startswith("progressive") else {})
    assert len(read()) == 1
    path = tmp_path / "a" / name
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ontrain.DataError, match=name):
        read()


def test_a_jpeg_may_have_a_trailer_but_no_damaged_table(tmp_path, save, read):
    save("a/1.jpg", NOISE)
    path = tmp_path / "a/1.jpg"
    path.write_bytes(content := path.read_bytes() + b"a phone's film clip \xff\x01")
    assert len(read()) == 1
    counts = content.index(b"\xff\xc4") + 5  # of the codes of each length
    path.write_bytes(content[:counts] + b"\xfe" * 16 + content[counts + 16 :])
    with pytest.raises(ontrain.DataError, match=r"1\.jpg"):
        read()


def test_a_page_that_was_saved_as_a_photo_is_named(tmp_path, save, read):
    save("a/1.png")
    (tmp_path / "a/page.jpg").write_text("<html>")
    with pytest.raises(ontrain.DataError, match=r"page\.jpg"):
        read()


def test_images_are_known_by_their_content(tmp_path, save, read):
    save("a/1.png")
    save("b/download", format="PNG")
    save("b/photo.php", format="BMP")
    for name, text in (("b/cars", "BMW, and others"), ("b/steps.txt", "P1 comes first"), ("a/1.dng", "II*\0")):
        (tmp_path / name).write_text(text)
    data = read()
    assert data.names == ["a/1.png", "b/download", "b/photo.php"]
    np.testing.assert_array_equal(data.x[:], [PIXELS] * 3)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["fox/clip.mp4"], "fox has no images, only such files as clip.mp4"),
        (["a/2.cr2"], r"2\.cr2"),
        (["x.png", "y.png"], "2 images of no class"),
        (["a /1.png"], "both give the class name"),
    ],
)
def test_nothing_that_may_be_a_class_or_a_sample_is_dropped(tmp_path, save, read, files, cause):
    save("a/1.png")
    for name in files:
        save(name, format="PNG" if name.endswith("png") else "PCX")
    with pytest.raises(ontrain.DataError, match=cause):
        read()


def test_folder_names_from_another_encoding_are_decoded(save, read):
    for name in ("собака", "кошка", "лошадь"):
        save(os.fsdecode(name.encode("cp1251")) + "/1.png")
    save("ёж/1.png")
    data = read()
    assert set(data.classes) == {"собака", "кошка", "лошадь", "ёж"} and sorted(data.y) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "orientation", [(3, 1, b"\6\0\0\0"), (4, 1, b"\6\0\0\0"), (1, 1, b"\6\0\0\0"), (2, 2, b"6\0\0\0")]
)
def test_mistyped_exif_tags_leave_a_photo_upright(save, read, orientation):
    upright = np.zeros((32, 48), np.uint8)
    upright[:16] = 255
    tags = struct.pack("<HHI4s", 274, *orientation) + struct.pack("<HHI4s", 283, 2, 4, b"300\0")
    save("a/1.jpg", np.rot90(upright), exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))
    np.testing.assert_allclose(read((32, 48)).x[0], upright, atol=3)


@pytest.mark.parametrize("name", ["1.png", "1.tif", "1.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(save, read, name, orientation):
    across = PIXELS.transpose(1, 0, 2)
    stored = [
        PIXELS,
        PIXELS[:, ::-1],
        PIXELS[::-1, ::-1],
        PIXELS[::-1],
        across,
        across[::-1],
        across[::-1, ::-1],
        across[:, ::-1],
    ]
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(f"a/{name}", stored[orientation - 1], exif=exif, lossless=True)
    np.testing.assert_array_equal(read().x[0], PIXELS)


def test_the_limit_on_pixels_is_ours_and_leaves_pillows_alone(tmp_path, save, read, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    save("a/1.jpg", np.full((64, 64), 200, np.uint8))
    assert read().x[0].min() == 200 and Image.MAX_IMAGE_PIXELS == 100
    path, size = tmp_path / "a/1.jpg", struct.pack(">BHH", 8, 64, 64)
    path.write_bytes(path.read_bytes().replace(size, struct.pack(">BHH", 8, 20000, 20000)))
    with pytest.raises(ontrain.DataError, match="20000 x 20000 pixels, and the limit"):
        read()


def grey_tiff(bits, photometric, row, extra=()):
    """Four rows of six pixels."""
    tags = {256: 6, 257: 4, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 4, 279: 4 * len(row), **dict(extra)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    return b"II*\0" + struct.pack("<I", 8 + 4 * len(row)) + 4 * row + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "content",
    [
        grey_tiff(12, 1, b"\x33" * 9),
        grey_tiff(16, 1, b"\x33\x33" * 6),
        grey_tiff(16, 0, b"\xcc\xcc" * 6),
        grey_tiff(16, 1, b"\x33\x03" * 6, {281: 4095}),
        b"P5 6 4 1000 " + struct.pack(">H", 200) * 24,
    ],
    ids=["12 bits", "16 bits", "0 is white", "12 bits in 16", "PGM up to 1000"],
)
def test_deep_pixels_are_scaled_to_their_white(tmp_path, read, content):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1").write_bytes(content)
    assert np.unique(read().x[0]).tolist() == [51]


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [(np.int32(200), "32-bit"), (np.float32(0.5), "floating-point"), (np.uint16(3000), "no more than 12")],
)
def test_pixels_with_no_known_white_are_refused(save, read, pixels, cause):
    save("a/1.tif", np.full((4, 6), pixels))
    with pytest.raises(ontrain.DataError, match=cause):
        read()


def test_other_colour_spaces_become_rgb(save, read):
    colour = Image.new("RGB", (6, 4), (200, 100, 50))
    save("a/1.jpg", colour.convert("CMYK"), quality=100)
    save("a/2.tif", colour.convert("CMYK"))
    save("a/3.tif", colour.convert("LAB"))
    save("a/4.jpg", colour.convert("YCbCr"), quality=100)
    np.testing.assert_allclose(read().x[:][:, 0, 0], [[200, 100, 50]] * 4, atol=2)


def test_the_fingerprint_follows_the_pictures_and_how_they_are_read(tmp_path, save, read):
    save("a/1.png")
    first = read().x.fingerprint()
    (tmp_path / "a/1.png").rename(tmp_path / "a/2.png")
    assert read().x.fingerprint() == first
    others = {read(flip=True).x.fingerprint(), read(input_range=(0, 1)).x.fingerprint()}
    save("a/2.png", 255 - PIXELS)
    assert len({first, *others, read().x.fingerprint()}) == 4


def test_folders_that_hold_no_classes_are_refused(save, read):
    with pytest.raises(ontrain.DataError, match="no images"):
        read()
    save("train/cat/1.png")
    save("test/cat/1.png")
    with pytest.raises(ontrain.DataError, match="parts of a data set"):
        read()


@pytest.mark.parametrize("options", [{"crop": 0}, {"crop": "a"}, {"input_range": (1, 1)}, {"input_range": 3}])
def test_senseless_options_are_refused(save, read, options):
    save("a/1.png")
    with pytest.raises(ontrain.OptionError):
        read(**options)


def test_the_end_of_a_jpeg_is_found_across_chunks_and_restarts(tmp_path, save, read, monkeypatch):
    monkeypatch.setattr("ontrain.data.readers.image_files._BYTES_SCANNED_AT_ONCE", 1)
    save("a/1.jpg", NOISE, restart_marker_blocks=1)
    assert len(read()) == 1
    (tmp_path / "a/1.jpg").write_bytes((tmp_path / "a/1.jpg").read_bytes()[:-400])
    with pytest.raises(ontrain.DataError, match=r"1\.jpg"):
        read()
