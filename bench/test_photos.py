"""The whole job of training on a folder of photos."""

import math

import pytest

from bench import peers, photos
from bench.models import mobilenet_v2
from bench.race import warm_up
from bench.worker import Worker


def test_photo_epochs(enter, tmp_path):
    pytest.importorskip("PIL")
    path, folder = tmp_path / "model.tflite", photos.write(tmp_path / "photos", photos.PHOTOS)
    path.write_bytes(mobilenet_v2(photos.CLASSES))
    peers.write_outline(path)
    others = photos.write(tmp_path / "others", photos.BATCH)
    for prepare in (photos.ontrain, photos.arrays):
        warm_up(Worker(prepare, path, others))
    present = peers.installed()
    contestants = {title: prepare for title, (prepare, package) in photos.CONTESTANTS.items() if package in present}
    workers = (Worker(prepare, path, folder) for prepare in contestants.values())
    for first, bursts in enter("photos", [{"title": title} for title in contestants], workers, turns=2):
        assert bursts[-1].result < first.result < 2 * math.log(photos.CLASSES), "it must really have trained"
