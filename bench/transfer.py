"""From a folder of photos to an int8 file: `ontrain fine-tune` against the two stages of Keras' transfer guide.

    python -m bench.transfer MOBILENET_V1 PHOTOS [--seed 0] [--time 20s]

MOBILENET_V1 is Keras' MobileNet as a float .tflite, and PHOTOS has `train` and `test` folders. Keras gets the file's
weights in its own network, with each batch norm as the identity. Each is timed as a whole process, with a warm kernel
cache, and judged in LiteRT.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ontrain
from tests.support import litert

HEAD_EPOCHS, DEEP_EPOCHS = 20, 10


def with_keras(source: str, folder: str, output: str, seed: str) -> None:
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(int(seed))
    stored = np.load(source)
    shape, width = tuple(stored["shape"].tolist()), len(stored["bias_0"]) / 32
    base = keras.applications.MobileNet(shape, width, include_top=False, weights=None, pooling="avg")
    convolutions = [each for each in base.layers if isinstance(each, layers.Conv2D | layers.DepthwiseConv2D)]
    norms = [each for each in base.layers if isinstance(each, layers.BatchNormalization)]
    for n, (convolution, norm) in enumerate(zip(convolutions, norms, strict=True)):
        convolution.set_weights([stored[f"kernel_{n}"].transpose(1, 2, 3, 0)])
        ones = np.ones_like(stored[f"bias_{n}"])
        norm.set_weights([ones, stored[f"bias_{n}"], 0 * ones, ones - norm.epsilon])
    photos = keras.utils.image_dataset_from_directory(folder, image_size=shape[:2], batch_size=None, verbose=False)
    kept = photos.map(lambda x, y: (x / 127.5 - 1, y)).cache()
    moves = keras.Sequential([layers.RandomFlip("horizontal"), layers.RandomRotation(0.1)])
    batches = kept.shuffle(1000).batch(32).map(lambda x, y: (moves(x, training=True), y)).prefetch(tf.data.AUTOTUNE)
    pictures = keras.Input(shape)
    scores = layers.Dense(len(photos.class_names), "softmax")(layers.Dropout(0.2)(base(pictures, training=False)))
    model = keras.Model(pictures, scores)
    for base.trainable, rate, epochs in ((False, 1e-3, HEAD_EPOCHS), (True, 1e-5, DEEP_EPOCHS)):
        for norm in norms:
            norm.trainable = False
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        model.fit(batches, epochs=epochs, verbose=0)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x, _ in kept.take(256))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    Path(output).write_bytes(converter.convert())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--time", help="also run ontrain with this budget")
    args = parser.parse_args()

    model = ontrain.load(args.model)
    weights, arrays = ontrain.Trainer(model).get_weights(), {"shape": model.inputs[0].shape}
    for n, layer in enumerate(model.layers):
        arrays |= {f"{role}_{n}": weights[f"{layer.index}/{role}"] for role in ("kernel", "bias")}
    tests = ontrain.read_images(args.photos / "test", model, classes="data", input_range=(-1, 1))
    with tempfile.TemporaryDirectory() as folder:
        source, output, train = Path(folder, "weights.npz"), Path(folder, "out.tflite"), args.photos / "train"
        np.savez(source, **arrays)
        ours = ["-m", "ontrain", "fine-tune", args.model, train, "-o", output, "--dtype", "int8", "--seed", args.seed]
        theirs = ["-c", "import sys; from bench import transfer; transfer.with_keras(*sys.argv[1:])"]
        commands = {"ontrain": ours, "Keras": [*theirs, source, train, output, args.seed]}
        commands |= {f"ontrain --time {args.time}": [*ours, "--time", args.time]} if args.time else {}
        for title, command in commands.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            seconds, scores = time.perf_counter() - began, litert.run(output, [np.asarray(tests.x[:])])
            print(f"{title}: {np.mean(scores.argmax(-1) == tests.y):.1%} in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
