import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ontrain
from ontrain._parallel import Allowance, for_each
from ontrain.data import picture_store
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.images import image_dataset
from ontrain.graph import Port
from tests.support.disks import files_limited_to
from tests.support.operators import Net

ALL = np.arange(6)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Six photos, of which about two fit in memory."""
    monkeypatch.setattr(picture_store, "IN_MEMORY_BYTES", 7000)
    for n in ALL:
        coarse = np.random.default_rng(n).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(coarse).resize((160, 120), Image.BICUBIC).save(tmp_path / f"{n}.png")

    def read(shape=(32, 32, 3), input_range=(0, 255), **options):
        return image_dataset(tmp_path, Port("x", shape, "float32"), PictureOptions(input_range, **options), None).x

    return read


def remove_photos(folder):
    for path in folder.glob("*.png"):
        path.unlink()


@pytest.mark.parametrize("size", [(32, 32), (200, 150), (300, 20)])
def test_plain_pictures_are_pillows_whether_kept_or_not(tmp_path, read, size):
    x = read((*size[::-1], 3), (-1, 1))
    pixels = np.array([Image.open(tmp_path / f"{n}.png").resize(size, Image.BILINEAR) for n in ALL])
    for _ in range(3):
        np.testing.assert_array_equal(x[:], (pixels * (2 / 255) - 1).astype(np.float32))


def test_crops_are_close_to_those_of_the_photo_itself(tmp_path, read):
    x = read(flip=True, crop=0.6)
    for n, picture in enumerate(x.augmented(ALL, 5)):
        left, top, share, mirrored = x.jitter.draw(5, n)
        box = (left * 160, top * 120, (left + share) * 160, (top + share) * 120)
        expected = np.asarray(Image.open(tmp_path / f"{n}.png").resize((32, 32), Image.BILINEAR, box))
        assert abs(picture - (expected[:, ::-1] if mirrored else expected)).mean() < 1.5


@pytest.mark.parametrize("options", [{}, {"flip": True}, {"flip": True, "crop": 0.8}])
def test_training_decodes_once(tmp_path, read, options):
    x, expected = read(**options), read(**options).augmented(ALL, 2)
    x.augmented(ALL[::-1], 1)
    remove_photos(tmp_path)
    np.testing.assert_array_equal(x.augmented(ALL, 2), expected)


def test_other_reads_reach_the_disk_only_the_second_time(tmp_path, read):
    once, twice = read(), read()
    expected = once[:]
    for _ in range(2):
        twice[:]
    remove_photos(tmp_path)
    np.testing.assert_array_equal(twice[:], expected)
    with pytest.raises(ontrain.DataError, match=r"\d\.png"):
        once[:]


@pytest.mark.parametrize(("trainable", "kept"), [("3/*", 2), ("all", 6)])
def test_a_frozen_backbones_one_pass_stays_off_the_disk(tmp_path, read, trainable, kept):
    net, x = Net(), read(input_range=(0, 1))
    features = net.op("CONV_2D", [net.input((1, 32, 32, 3)), net.weight(4, 8, 8, 3), net.weight(4)], stride_w=8)
    features = net.op("MEAN", [net.op("TANH", [features]), np.int32([1, 2])])
    model = net.build([net.op("FULLY_CONNECTED", [features, net.weight(2, 4), net.weight(2)])])
    trainer = ontrain.Trainer(model, loss="mse", trainable=trainable, batch_size=3, learning_rate=0.01)
    trainer.fit(x, net.weight(6, 2), epochs=3)
    remove_photos(tmp_path)
    readable = 0
    for n in ALL:
        with contextlib.suppress(ontrain.DataError):
            readable += len(x[n : n + 1])
    assert readable == kept


def test_the_file_takes_at_most_half_of_the_free_space(monkeypatch):
    monkeypatch.setattr(picture_store, "IN_MEMORY_BYTES", 0)
    store, pictures = picture_store.PictureStore(6), [np.full((10, 10, 1), n, np.uint8) for n in ALL]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=700 - 100 * sum(n in store for n in ALL)))
    for n, picture in enumerate(pictures):
        store.offer(n, picture, will_return=True)
    np.testing.assert_equal([store.get(n) for n in ALL], [*pictures[:3], None, None, None])


def test_a_full_disk_changes_nothing(read):
    x, expected = read(crop=0.8), read(crop=0.8).augmented(ALL, 1)
    with files_limited_to(12000):
        batches = [x.augmented(ALL, 1) for _ in range(2)]
    np.testing.assert_array_equal(batches, [expected] * 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_copies_and_children_give_the_same_and_leave_the_original_alone(read):
    x, expected = read(crop=0.8), read(crop=0.8).augmented(ALL, 1)
    x.augmented(ALL[:3], 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).augmented(ALL, 1), expected)
    if not (child := os.fork()):
        try:
            os._exit(not np.array_equal(x.augmented(ALL[::-1], 1), expected[::-1]))
        finally:
            os._exit(1)
    for _ in range(2):
        np.testing.assert_array_equal(x.augmented(ALL, 1), expected)
    assert os.waitpid(child, 0)[1] == 0


def test_plain_pictures_need_no_kernel(tmp_path, read):
    script = f"""
from ontrain.data.pictures import PictureOptions
from ontrain.data.readers.images import image_dataset
from ontrain.graph import Port
image_dataset({str(tmp_path)!r}, Port("x", (8, 8, 3), "float32"), PictureOptions((0, 1), True), None).x[:]
"""
    environment = os.environ | {"ONTRAIN_CACHE_DIR": str(tmp_path / ".cache")}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    assert not (tmp_path / ".cache").exists()


def test_the_first_error_in_order_is_raised_and_no_thread_is_left():
    later_failed, before = threading.Event(), threading.enumerate()

    def fail(number):
        if number == 0:
            later_failed.wait(30)
        later_failed.set()
        raise ValueError(number)

    with pytest.raises(ValueError, match=r"^0$"):
        for_each(fail, 100, 4)
    assert set(threading.enumerate()) <= set(before)


def test_an_allowance_is_exceeded_only_by_one_alone():
    allowance, held, seen = Allowance(10), [], []

    def hold(number):
        with allowance.taking(amount := (4, 5, 30)[number % 3]):
            held.append(amount)
            threading.Event().wait(0.001)
            seen.append(tuple(held))
            held.remove(amount)

    for_each(hold, 60, 6)
    assert len(seen) == 60 and all(sum(amounts) <= 10 or amounts == (30,) for amounts in seen)
