"""Accuracy on real images: train a model file on Fashion-MNIST, export it, and ask LiteRT.

    python -m bench.fashion_mnist [MODEL] [--images 3000 --epochs 1 --batch-size 10 --learning-rate 0.0001]

With no MODEL, it trains a MobileNetV2 from random weights. The data is Zalando Research's (MIT licence), as
Debian's dataset-fashion-mnist package installs it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ontrain
from bench.models import mobilenet_v2
from tests.support import litert


class Enlarged:
    """The images at a model's size, made a batch at a time: pixels are repeated, and the rest is a border."""

    dtype = np.dtype(np.float32)

    def __init__(self, images: np.ndarray, shape: tuple[int, ...], value_range: list[float]) -> None:
        self._images, self.shape, self._range = images, (len(images), *shape), value_range

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        _, size, _, channels = self.shape
        (repeats, spare), (low, high) = divmod(size, 28), self._range
        images = self._images[indices].repeat(repeats, 1).repeat(repeats, 2)
        images = np.pad(images, [(0, 0), *[(spare // 2, spare - spare // 2)] * 2])
        return (images * np.float32((high - low) / 255) + np.float32(low))[..., None].repeat(channels, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--test-images", type=int, default=500)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--range", type=float, nargs=2, default=[-1, 1], help="what black and white become")
    parser.add_argument("--new-head", action="store_true", help="train only a new head of ten classes")
    parser.add_argument("--quantization-aware", action="store_true")
    parser.add_argument("--output", type=Path, help="keep the trained .tflite here")
    args = parser.parse_args()

    model = ontrain.load(args.model or mobilenet_v2())
    model = model.with_new_head(classes=10) if args.new_head else model

    def part(name: str, count: int) -> tuple[Enlarged, np.ndarray]:
        images, labels = (
            ontrain.read_array(args.data / f"{name}-{kind}-ubyte.gz")[:count] for kind in ("images-idx3", "labels-idx1")
        )
        return Enlarged(images, model.inputs[0].shape, args.range), labels

    options = {"batch_size": args.batch_size, "learning_rate": args.learning_rate}
    trainer = ontrain.Trainer(model, quantization_aware=args.quantization_aware, **options)
    trainer.fit(*part("train", args.images), epochs=args.epochs, verbose=True)
    x, y = part("t10k", args.test_images)
    print(f"ontrain: {trainer.evaluate(x, y)['accuracy']:.1%} of {len(y)} test images")
    with tempfile.TemporaryDirectory() as folder:
        output = args.output or Path(folder, "trained.tflite")
        trainer.export(output)
        scores = litert.run(output, [x[np.arange(len(y))]])
    print(f"LiteRT, on the exported file: {np.mean(scores.argmax(-1) == y):.1%}")


if __name__ == "__main__":
    main()
