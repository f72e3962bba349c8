import logging

import numpy as np
import pytest
from PIL import Image

import ontrain
from ontrain.data.images import image_dataset
from ontrain.data.pictures import PictureOptions
from ontrain.graph import Port, Quantization
from tests.support import schemes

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


CODES = Quantization(np.float32([0.5]), np.int64([100]))


@pytest.mark.parametrize(
    ("dtype", "given", "recorded", "expected", "said"),
    [
        ("uint8", (-1, 1), (0, 1), PIXELS / 127.5 - 1, "-1 to 1, as asked"),
        ("uint8", None, (0, (1, 2, 3)), PIXELS / 255 * [1, 2, 3], "metadata"),
        ("uint8", None, None, (PIXELS - 100.0) / 2, "-50 to 77.5, so that pixels go in as the bytes"),
        ("int8", None, None, (PIXELS - 228.0) / 2, "bytes"),
        ("float32", None, None, PIXELS / 255, "a guess"),
    ],
)
def test_where_the_range_comes_from(tmp_path, save, caplog, dtype, given, recorded, expected, said):
    save("a/1.png")
    caplog.set_level(logging.INFO, "ontrain")
    port = Port("x", (4, 6, 3), dtype, None if dtype == "float32" else CODES)
    np.testing.assert_allclose(image_dataset(tmp_path, port, PictureOptions(given), recorded).x[0], expected, atol=1e-6)
    assert said in caplog.text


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


def test_an_unreadable_image_is_named(tmp_path, save, read):
    save("a/cut.png", np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8))
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/cut.png").read_bytes()[:2000])
    with pytest.raises(ontrain.DataError, match=r"cut\.png"):
        read().x[0]
    (tmp_path / "a/page.jpg").write_text("<html>")
    with pytest.raises(ontrain.DataError, match=r"page\.jpg"):
        read()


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


def test_a_new_head_does_not_pass_a_guessed_range_off_as_the_files(tmp_path, save, caplog):
    save("cat/1.png")
    save("dog/1.png")
    model = ontrain.load(schemes.build(schemes.classifier, "float32")).with_new_head(["cat", "dog"])
    ontrain.read_images(tmp_path, model)
    assert "a guess" in caplog.text
