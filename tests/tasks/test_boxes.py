import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ontrain
from examples.tasks import boxes
from examples.tasks.common import Net, scene
from ontrain.data.boxes import present
from ontrain.formats.packed import detector_options, task_metadata
from ontrain.formats.packed.metadata import VALUE_LABELS
from ontrain.tasks.boxes import detector_of
from ontrain.tasks.detection.anchor_free import generalized_distance
from ontrain.tasks.detection.detector import Found
from ontrain.tasks.detection.precision import Precision, hits
from tests.support import litert
from tests.support.operators import ints, run_litert
from tests.support.shared import model_files, needs_models

WANTED = np.array([[(n, *np.divide(box[1:], 32)) for n, box in enumerate(scene(seed)[1])] for seed in range(80)])
PHOTOS = np.array([scene(seed)[0] for seed in range(80)], np.float32) / 127.5 - 1
TUNE = "fine-tune model.tflite data -o mine.tflite --input-range -1 1 --report r.html"


def coco_figures(truths, found):
    """mAP, and mAP at 0.5, by pycocotools."""

    def entry(photo, number, corners):
        box = [*corners[:2].tolist(), *(corners[2:] - corners[:2]).tolist()]
        return {"image_id": photo, "category_id": int(number), "bbox": box, "area": box[2] * box[3], "iscrowd": 0}

    true = [entry(photo, row[0], row[1:]) for photo, rows in enumerate(truths) for row in rows]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(truths))],
        "categories": [{"id": n} for n in range(3)],
        "annotations": [each | {"id": n + 1} for n, each in enumerate(true)],
    }
    coco.createIndex()
    said = [
        entry(n, c, box) | {"score": float(s)} for n, each in enumerate(found) for c, s, box in zip(*each, strict=True)
    ]
    judge = COCOeval(coco, coco.loadRes(said), "bbox")
    for stage in (judge.evaluate, judge.accumulate, judge.summarize):
        stage()
    return judge.stats[:2].tolist()


def test_average_precision_is_that_of_pycocotools():
    rng, truths, found = np.random.default_rng(0), [], []
    for count in rng.integers(0, 9, 30):
        corners = np.hstack([starts := rng.uniform(0, 0.3, (count, 2)), starts + rng.uniform(0.2, 0.5, (count, 2))])
        truths.append(np.column_stack([rng.integers(2, size=count), corners]))
        guesses = np.vstack([np.repeat(corners, 2, 0) + rng.normal(0, 0.02, (2 * count, 4)), [[0.1, 0.1, 0.5, 0.5]]])
        found.append(Found(rng.integers(3, size=len(guesses)), -np.sort(-rng.random(len(guesses))), guesses))
    taken = [hits(own, *present(rows)) for own, rows in zip(found, truths, strict=True)]
    precision = Precision(found, taken, np.array([np.bincount(present(rows)[0], minlength=3) for rows in truths]))
    assert [np.mean(list(map(precision.mean, range(10)))), precision.mean()] == pytest.approx(
        coco_figures(truths, found)
    )


@pytest.mark.parametrize("squashing, most", [("LOGISTIC", 10), ("SOFTMAX", 1)])
def test_an_ssd_keeps_its_post_processing_and_finds_the_patches_in_litert(squashing, most, data, figures):
    boxes.write_data(data)
    result = figures(TUNE, boxes.model(squashing, most))
    rows = run_litert(Path("mine.tflite").read_bytes(), [PHOTOS])
    found = [Found(c[0, : int(n[0])], s[0, : int(n[0])], b[0, : int(n[0])][:, [1, 0, 3, 2]]) for b, c, s, n in rows]
    measured, wanted = figures("evaluate mine.tflite --inputs data"), coco_figures(WANTED, found)
    assert [measured["map"], measured["map50"]] == pytest.approx(wanted, abs=2e-3) and wanted[1] > 0.85
    assert result["task"] == "boxes" and result["map50"] > 0.8
    assert ontrain.load("mine.tflite").source.metadata().labels(VALUE_LABELS) == ("green", "red")
    assert figures("train mine.tflite --inputs data --flip --epochs 1 -o b.tflite")["samples"] == 80


def with_anchors_in_metadata():
    def describe(metadata):
        decoding = {
            "classes": 7,
            "boxes": len(boxes.ANCHORS),
            "coordinates": 4,
            "exponential_sizes": True,
            **boxes.SCALES,
        }
        anchors = [dict(zip("yxhw", each, strict=True)) for each in boxes.ANCHORS.tolist()]
        stored = detector_options.write({"ssd": {"fixed": {"anchors": anchors}}, "decoding": decoding})
        metadata.main["custom"] = [{"name": detector_options.NAME, "data": np.frombuffer(stored, np.uint8)}]
        task_metadata.describe_detections(metadata, ["score", "location"], list("abcdefg"))

    net = Net()
    return ontrain.load(net.build(boxes.heads(net, "LOGISTIC")[::-1])).described(describe).source.data


def yolo():
    """As the converter lays it out, with boxes and scores joined, turned, and cut apart again."""
    net, levels, cells = Net(), [], []
    x = boxes.backbone(net)
    for side in (4, 2, 1):
        x = net.conv(x, 16, stride=2)
        both = net.op(
            "CONCATENATION", [net.conv(x, n, 1, activation="NONE") for n in (4, 1)], (1, side, side, 5), axis=3
        )
        levels.append(net.reshape(net.op("TRANSPOSE", [both, ints(0, 3, 1, 2)], (1, 5, side, side)), 1, 5, side**2))
        cells += [((n % side + 0.5) / side, (n // side + 0.5) / side, 0.3, 0.3) for n in range(side**2)]
    joined = net.op("CONCATENATION", levels, (1, 5, 21), axis=2)
    places, logits = (
        net.op(
            "STRIDED_SLICE",
            [joined, ints(0, a, 0), ints(0, b, 0), ints(1, 1, 1)],
            (1, b - a, 21),
            begin_mask=5,
            end_mask=5,
        )
        for a, b in ((0, 4), (4, 5))
    )
    places = net.op("ADD", [net.op("MUL", [places, np.array(0.02)], (1, 4, 21)), np.array(cells).T[None]], (1, 4, 21))
    return net.build(net.op("CONCATENATION", [places, net.op("LOGISTIC", [logits], (1, 1, 21))], (1, 5, 21), axis=1))


def fomo():
    net = Net()
    return net.build(net.op("SOFTMAX", [net.conv(boxes.backbone(net), 2, 1, activation="NONE")], (1, 8, 8, 2)))


@pytest.mark.parametrize("build, shape", [(with_anchors_in_metadata, (128, 2)), (yolo, (6, 21)), (fomo, (8, 8, 3))])
def test_the_other_kinds_of_detector(build, shape, data, figures):
    boxes.write_data(data)
    result = figures(TUNE, build())
    detector, answers = detector_of(written := ontrain.load("mine.tflite")), litert.run_all("mine.tflite", PHOTOS[:2])
    assert result["map50"] > 0.7 and answers[0].shape[1:] == shape and tuple(detector.labels) == ("green", "red")
    ours = ontrain.Trainer(written, loss=["mse"] * len(answers)).predict(PHOTOS[:2])
    np.testing.assert_allclose(ours[0] if len(answers) > 1 else ours, answers[0], atol=1e-5)


@pytest.mark.parametrize("build", [boxes.model, lambda: boxes.model("SOFTMAX"), fomo])
def test_each_loss_has_its_gradient(build):
    detector, rng = detector_of(ontrain.load(build())), np.random.default_rng(0)
    outputs, truth = (
        [rng.normal(size=(3, *port.shape)) for port in detector.model.outputs],
        WANTED[:3] * [0, 1, 1, 1, 1],
    )
    moves, truth[2] = [rng.normal(0, 1e-6, each.shape) for each in outputs], -1

    def loss(sign):
        moved = [each + sign * move for each, move in zip(outputs, moves, strict=True)]
        return detector.loss(moved if len(moved) > 1 else moved[0], truth)

    gradients = loss(0)[1] if len(outputs) > 1 else [loss(0)[1]]
    assert sum(map(np.vdot, gradients, moves)) == pytest.approx((loss(1)[0] - loss(-1)[0]) / 2, rel=1e-4)


def test_generalized_iou_and_its_gradient():
    rng = np.random.default_rng(0)
    own, true = np.sort(rng.random((2, 200, 2, 2)), 2).reshape(2, 200, 4)
    move = rng.normal(0, 1e-7, own.shape)
    measured = (generalized_distance(own + move, true)[0] - generalized_distance(own - move, true)[0]) / 2
    np.testing.assert_allclose((generalized_distance(own, true)[1] * move).sum(1), measured, atol=1e-11)
    assert generalized_distance(np.array([0.0, 0, 1, 1]), np.array([2.0, 0, 3, 1]))[0] == pytest.approx(1 + 1 / 3)


def read(folder, **options):
    return ontrain.read_boxes(folder, ontrain.load(boxes.model()), input_range=(0, 255), **options)


def write_voc(folder, extra=""):
    for seed in range(3):
        Image.fromarray(scene(seed)[0]).save(folder / f"{seed}.png")
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        form = f"<object><name>{{}}</name><bndbox>{box}</bndbox></object>"
        objects = "".join(form.format(*box) for box in (*scene(seed)[1], *extra))
        (folder / f"{seed}.xml").write_text(
            f"\ufeff<annotation><filename>C:\\old\\x.png</filename>{objects}</annotation>"
        )


def write_coco(folder):
    (folder / "train2017").mkdir()
    for seed in range(3):
        Image.fromarray(scene(seed)[0]).save(folder / f"train2017/{seed}.png")
    objects = [
        {"image_id": seed, "category_id": len(name), "bbox": [2 * a, 2 * b, 2 * (c - a), 2 * (d - b)]}
        for seed in range(3)
        for name, a, b, c, d in scene(seed)[1]
    ]
    images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 64} for n in range(3)]
    categories = [{"id": len(name), "name": name} for name in ("red", "green")]
    (folder / "instances_train2017.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


@pytest.mark.parametrize("write", [write_voc, write_coco, lambda folder: boxes.write_data(folder, 3)])
def test_every_format_gives_the_same_boxes(write, data):
    write(data)
    assert read(data).classes == ("green", "red")
    np.testing.assert_allclose(read(data).y[:], WANTED[:3], atol=1e-6)


def test_boxes_move_with_their_photos(data):
    boxes.write_data(data, 20)
    found, rows = read(data, flip=True, crop=0.7), np.arange(20)
    for pixels, own in zip(found.x.augmented(rows, 5), found.y.augmented(rows, 5), strict=True):
        for number, corners in zip(*present(own), strict=True):
            ys, xs = np.nonzero(pixels[..., 1 - number] > 140)
            np.testing.assert_allclose(corners * 32, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.1)


def test_faults_are_named_before_training(data, caplog):
    write_voc(data, [("red", 5, 5, 5, 9)])
    assert read(data).y.shape == (3, 2, 5) and "no size are left out: 3, such as the red in 0.xml" in caplog.text
    (data / "1.xml").write_text("<annotation><object>")
    with pytest.raises(ontrain.DataError, match=r"1\.xml is not in Pascal VOC"):
        read(data)
    (data / "0.png").unlink()
    with pytest.raises(ontrain.DataError, match=r"0\.xml is for the photo"):
        read(data)


def test_a_grid_with_both_boxes_and_outlines_needs_the_task(data):
    write_coco(data)
    path = data / "instances_train2017.json"
    path.write_text(path.read_text().replace('"bbox"', '"segmentation": [[0, 0, 9, 9, 0, 9]], "bbox"'))
    with pytest.raises(ontrain.OptionError, match="boxes or masks: choose with --task"):
        ontrain.fine_tune(fomo(), data, "mine.tflite")


@needs_models
@pytest.mark.parametrize(
    "name, shape", [("yolov8n_192", (6, 756)), ("fomo_face", (12, 12, 3)), ("ssd_mobilenet", (10, 4))]
)
def test_published_detectors_take_new_classes(name, shape):
    (path,) = model_files(f"quantized/{name}*")
    model = detector_of(ontrain.load(path)).with_classes(["a", "b"], 3)
    detector, photo = detector_of(model), np.zeros((1, *model.inputs[0].shape))
    assert litert.run_all(bytes(model.source.data), photo)[0].shape[1:] == shape
    assert (detector.classes, tuple(detector.labels), len(detector.frozen)) == (
        2,
        ("a", "b"),
        2 * name.startswith("yolo"),
    )
