"""ResNet-8 from scratch on Fashion-MNIST, with batch norm: ontrain on the model file, and its twin in Keras.

    python -m bench.from_scratch [--images 20000 --epochs 3 --seed 0]

Both take Adam at 0.002 with cosine decay, in batches of 32, and are judged on the 10,000 test images: ontrain's
written file in LiteRT. The times are those of `fit`, with a warm kernel cache.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import ontrain
from bench.fashion_mnist import Enlarged
from bench.models import resnet8
from tests.support import litert

RATE, BATCH = 2e-3, 32


def with_ontrain(x, y, tests, epochs, seed):
    model = ontrain.load(resnet8()).reinitialized(seed).with_batch_norm()
    rate = ontrain.CosineDecay(RATE, epochs * len(x) // BATCH)
    trainer = ontrain.Trainer(model, learning_rate=rate, batch_size=BATCH, seed=seed)
    trainer.warmup()
    began = time.perf_counter()
    trainer.fit(x, y, epochs=epochs, verbose=False)
    seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        trainer.export(path := Path(folder, "trained.tflite"))
        return litert.run(path, [tests]), seconds


def with_keras(x, y, tests, epochs, seed):
    import keras
    from keras import layers

    def normalized(x, filters, taps=3, stride=1):
        options = {"padding": "same", "use_bias": False, "kernel_initializer": "he_normal"}
        return layers.BatchNormalization()(layers.Conv2D(filters, taps, stride, **options)(x))

    keras.utils.set_random_seed(seed)
    pictures = keras.Input((32, 32, 3))
    features = keras.ops.relu(normalized(pictures, 16))
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        branch = normalized(keras.ops.relu(normalized(features, channels, stride=stride)), channels)
        features = keras.ops.relu(branch + (features if stride == 1 else normalized(features, channels, 1, stride)))
    model = keras.Model(pictures, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(features)))
    rate = keras.optimizers.schedules.CosineDecay(RATE, epochs * len(x) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    began = time.perf_counter()
    model.fit(x, y, BATCH, epochs, verbose=0)
    seconds = time.perf_counter() - began
    return model.predict(tests, 256, verbose=0), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def part(name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        images, labels = (
            ontrain.read_array(args.data / f"{name}-{kind}-ubyte.gz")[:count] for kind in ("images-idx3", "labels-idx1")
        )
        return Enlarged(images, (32, 32, 3), [-1, 1])[np.arange(count)], np.array(labels)

    (x, y), (tests, answers) = part("train", args.images), part("t10k", 10_000)
    for title, train in (("ontrain", with_ontrain), ("Keras", with_keras)):
        scores, seconds = train(x, y, tests, args.epochs, args.seed)
        print(f"{title}: {np.mean(scores.argmax(-1) == answers):.2%} in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
