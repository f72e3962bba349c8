"""An epoch on a folder of photos, with flips and crops, as each framework's users would write it.

Each function makes a task whose result is the epoch's mean loss. The first call also lists the folder.
"""

import functools
import os
import random
from pathlib import Path
from typing import Any

import numpy as np

from bench import peers
from bench.worker import Task

PHOTOS, CLASSES, BATCH = 100, 5, 10
WIDTH, HEIGHT = 640, 480
CROP = 0.8  # the least share of each side that is kept
_SIDE = 224  # of the model's input
_LOSS = "sparse_categorical_crossentropy"


def write(folder: Path, count: int) -> Path:
    """Detail at every scale, fainter as it gets finer, makes JPEGs that cost about as much to decode as a camera's."""
    from PIL import Image

    generator = np.random.default_rng(count)
    for n in range(count):
        pixels = np.full((HEIGHT, WIDTH, 3), 128, np.float32)
        for grain, contrast, channels in ((160, 0.7, 3), (32, 0.35, 3), (8, 0.2, 1), (2, 0.12, 1)):
            noise = generator.integers(256, size=(HEIGHT // grain, WIDTH // grain, channels), dtype=np.uint8)
            layer = Image.fromarray(noise.squeeze()).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
            pixels += contrast * (np.atleast_3d(np.asarray(layer, np.float32)) - 128)
        path = folder / f"class_{n % CLASSES}" / f"{n}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return folder


def _listed(folder: str) -> tuple[list[str], list[int]]:
    paths, classes = sorted(Path(folder).glob("*/*.jpg")), sorted(os.listdir(folder))
    return list(map(str, paths)), [classes.index(path.parent.name) for path in paths]


def ontrain(path: str, folder: str, from_arrays: bool = False) -> Task:
    import ontrain

    model = ontrain.load(path)
    trainer = ontrain.Trainer(model, batch_size=BATCH, loss=_LOSS, optimizer="adam", learning_rate=peers.RATE)

    @functools.cache
    def samples() -> tuple[Any, Any]:
        moves = {} if from_arrays else {"flip": True, "crop": CROP}
        data = ontrain.read_images(folder, model, classes="data", input_range=(-1, 1), **moves)
        return np.asarray(data.x[np.arange(len(data))]) if from_arrays else data.x, data.y

    return lambda: trainer.fit(*samples(), verbose=False).history["loss"][-1]


def arrays(path: str, folder: str) -> Task:
    """ontrain on the same photos, decoded beforehand, with no flips or crops."""
    return ontrain(path, folder, from_arrays=True)


def keras(path: str, folder: str) -> Task:
    """`Model.fit` on a `tf.data` pipeline that decodes in parallel, caches the pixels, and prefetches."""
    import tensorflow as tf

    model, kept = peers.keras_model(Path(path), (_SIDE, _SIDE, 3)), round(_SIDE / CROP)
    model.compile(tf.keras.optimizers.Adam(peers.RATE), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def decoded(file: Any, label: Any) -> tuple[Any, Any]:
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), (kept, kept)), label

    def moved(image: Any, label: Any) -> tuple[Any, Any]:
        side = tf.random.uniform((), _SIDE, kept + 1, tf.int32)
        image = tf.image.resize(tf.image.random_crop(image, (side, side, 3)), (_SIDE, _SIDE))
        return tf.image.random_flip_left_right(image) / 127.5 - 1, label

    @functools.cache
    def batches() -> Any:
        cached = tf.data.Dataset.from_tensor_slices(_listed(folder)).map(decoded, tf.data.AUTOTUNE).cache()
        return cached.shuffle(PHOTOS).map(moved, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)

    return lambda: model.fit(batches(), shuffle=False, verbose=0).history["loss"][-1]


class _MovedPhotos:
    def __init__(self, folder: str) -> None:
        self._paths, self._labels = _listed(folder)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        from PIL import Image

        share = random.uniform(CROP, 1)
        left, top = (random.uniform(0, 1 - share) for _ in range(2))
        box = left * WIDTH, top * HEIGHT, (left + share) * WIDTH, (top + share) * HEIGHT
        with Image.open(self._paths[index]) as photo:
            pixels = np.asarray(photo.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box), np.float32)
        return pixels[:, :: random.choice((1, -1))] / 127.5 - 1, self._labels[index]


def torch(path: str, folder: str) -> Task:
    """A `DataLoader` whose lasting processes, one for each core, decode with Pillow in every epoch."""
    from torch.utils.data import DataLoader

    step = peers.torch(Path(path), BATCH, _LOSS)

    @functools.cache
    def batches() -> DataLoader:
        cores = len(os.sched_getaffinity(0))
        return DataLoader(_MovedPhotos(folder), BATCH, shuffle=True, num_workers=cores, persistent_workers=True)

    return lambda: float(np.mean([step([x.numpy()], [y.numpy()]) for x, y in batches()]))


# By title, each with the package that it needs.
CONTESTANTS = {
    "ontrain": (ontrain, "ontrain"),
    "ontrain, from arrays": (arrays, "ontrain"),
    "Keras": (keras, "tensorflow"),
    "PyTorch": (torch, "torch"),
}
