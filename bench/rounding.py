"""What quantization-aware training gains where rounding hurts: how often an int8 file answers as the float one does.

    python -m bench.rounding MODEL PHOTOS [--input-range -1 1]

MODEL is a float classifier. PHOTOS has `train` and `test` folders, whose classes are not used: the targets are the
model's own answers, so that training has nothing to gain but what rounding costs. The files are judged in LiteRT, on
the test photos and their mirror images.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ontrain
from tests.support import litert

SEEDS, VARIANTS, EPOCHS, BATCH, RATE = range(3), 6, 4, 32, 2e-5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--input-range", type=float, nargs=2)
    args = parser.parse_args()
    model = ontrain.load(args.model)
    reading = {"model": model, "classes": "data", "input_range": args.input_range}
    photos = ontrain.read_images(args.photos / "train", **reading, flip=True, crop=0.6, colour=0.3).x
    tests = np.asarray(ontrain.read_images(args.photos / "test", **reading).x[:])
    tests = np.concatenate([tests, tests[:, :, ::-1]])
    x = np.concatenate([photos.augmented(np.arange(len(photos)), seed) for seed in range(VARIANTS)])
    source = ontrain.Trainer(model)
    y, wanted = source.predict(x), source.predict(tests)

    def judge(title: str, trainer: ontrain.Trainer) -> None:
        with tempfile.TemporaryDirectory() as folder:
            trainer.export(path := Path(folder, "small.tflite"), dtype="int8", calibration=photos)
            got = litert.run(path, [tests])
        same, off = np.mean(got.argmax(1) == wanted.argmax(1)), np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        print(f"{title}: the same class for {same:.1%} of {len(tests)}, and scores {off:.1%} off", flush=True)

    judge("rounded only", source)
    for seed in SEEDS:
        rate = ontrain.CosineDecay(RATE, EPOCHS * len(x) // BATCH)
        options = {"loss": "categorical_crossentropy", "trainable": "layers", "batch_size": BATCH, "seed": seed}
        trainer = ontrain.Trainer(model, learning_rate=rate, quantization_aware=True, **options)
        trainer.fit(x, y, epochs=EPOCHS, verbose=False)
        judge(f"aware, seed {seed}", trainer)


if __name__ == "__main__":
    main()
