"""What quantization-aware training gains: a float classifier goes on training with and without it, into an int8 file.

    python -m bench.rounding MODEL PHOTOS [--epochs 10]

MODEL is float and has the classes of PHOTOS, which has `train` and `test` folders. The files are judged in LiteRT.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ontrain
from tests.support import litert


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    model = ontrain.load(args.model)
    data, test = (
        ontrain.read_images(args.photos / "train", model, crop=0.8),
        ontrain.read_images(args.photos / "test", model),
    )
    for is_aware in (False, True):
        rate, loss = (
            ontrain.CosineDecay(5e-5, args.epochs * len(data) // 32),
            ontrain.CategoricalCrossentropy(label_smoothing=0.1),
        )
        trainer = ontrain.Trainer(model, loss=loss, learning_rate=rate, quantization_aware=is_aware)
        trainer.fit(data.x, data.y, epochs=args.epochs, verbose=False)
        with tempfile.TemporaryDirectory() as folder:
            trainer.export(path := Path(folder, "small.tflite"), dtype="int8", calibration=data.x)
            trained, written = (
                np.mean(each.argmax(1) == test.y) for each in (trainer.predict(test.x), litert.run(path, test.x[:]))
            )
        print(f"{'aware' if is_aware else 'plain'}: {trained:.1%} as trained, {written:.1%} in the file", flush=True)


if __name__ == "__main__":
    main()
