"""python -m examples.tasks.masks: a segmenter that ends in ARG_MAX learns to cut out red and green patches."""

from pathlib import Path

import numpy as np
from PIL import Image

from examples.tasks.common import Net, run, scene


def model(channels: int = 5, ending: str = "ARG_MAX") -> bytes:
    net, shape = Net(), (1, 32, 32, channels)
    scores = net.conv(net.conv(net.conv(net.input((1, 32, 32, 3)), 8), 8), channels, 1, activation="NONE")
    scores = net.op("RESIZE_BILINEAR", [scores, np.array([32, 32], np.int32)], shape)
    if ending == "ARG_MAX":
        return net.build(net.op(ending, [scores, np.array(3, np.int32)], shape[:3], dtype="int32", output_type=2))
    return net.build(net.op(ending, [scores], shape))


def mask_of(seed: int) -> np.ndarray:
    mask = np.zeros((32, 32), np.uint8)
    for number, (_, left, top, right, bottom) in enumerate(scene(seed)[1], 1):
        mask[top:bottom, left:right] = number
    return mask


def write_data(folder: Path, count: int = 40) -> None:
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for seed in range(count):
        Image.fromarray(scene(seed)[0]).save(folder / f"images/{seed}.png")
        Image.fromarray(mask_of(seed)).save(folder / f"masks/{seed}.png")
    (folder / "classes.txt").write_text("background\ngreen\nred\n")


if __name__ == "__main__":
    run(model(), write_data, input_range=(-1, 1))
