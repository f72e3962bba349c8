"""python -m examples.tasks.boxes: a small SSD learns to find red and green patches, from YOLO's text files."""

from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers
from PIL import Image

from examples.tasks.common import Net, run, scene

ANCHORS = np.array(
    [(y / 16, x / 16, side, side) for y in range(1, 16, 2) for x in range(1, 16, 2) for side in (0.25, 0.35)]
)
SCALES = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}


def backbone(net: Net) -> int:
    return net.conv(net.conv(net.conv(net.conv(net.input((1, 32, 32, 3)), 12, stride=2), 16, stride=2), 16), 16)


def heads(net: Net, squashing: str) -> list[int]:
    """Boxes, and scores for the background and six classes."""
    features = backbone(net)
    boxes, logits = (net.reshape(net.conv(features, 2 * n, 1, activation="NONE"), 1, len(ANCHORS), n) for n in (4, 7))
    return [boxes, net.op(squashing, [logits], net.shape(logits))]


def model(squashing: str = "LOGISTIC", most: int = 10) -> bytes:
    net, limits = Net(), {"nms_score_threshold": 0.01, "nms_iou_threshold": 0.5, "max_classes_per_detection": 1}
    options = flexbuffers.Dumps({"num_classes": 6, "max_detections": most, **limits, **SCALES})
    shapes = [(1, most, 4), (1, most), (1, most), (1,)]
    return net.build(
        net.op("TFLite_Detection_PostProcess", [*heads(net, squashing), ANCHORS], shapes, 4, custom=options)
    )


def write_data(folder: Path, count: int = 80) -> None:
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for seed in range(count):
        pixels, boxes = scene(seed)
        Image.fromarray(pixels).save(folder / f"images/{seed}.png")
        rows = [(n, (a + c) / 64, (b + d) / 64, (c - a) / 32, (d - b) / 32) for n, (_, a, b, c, d) in enumerate(boxes)]
        np.savetxt(folder / f"labels/{seed}.txt", rows, "%g")
    (folder / "data.yaml").write_text("names: [green, red]\n")


if __name__ == "__main__":
    run(model(), write_data, input_range=(-1, 1))
