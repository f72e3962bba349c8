"""`ontrain fine-tune` with no options, against the best that a search over `train`'s options finds.

    python -m bench.grid MODEL PHOTOS [--input-range -1 1] [--only search]

PHOTOS has `train` and `test` folders. The search trains on all of the first, for 50 epochs on a new head and 50 on
all layers, with warm-up and cosine decay. On one seed it tries four rates with two augmentations, and on two more
the best two of those. The test accuracy chooses, so the search leans high. Each figure is a mean over three seeds, in
LiteRT.
"""

import argparse
import functools
import itertools
import tempfile
import warnings
from pathlib import Path

import numpy as np

import ontrain
from tests.support import litert

SEEDS, EPOCHS, BATCH = range(3), 50, 32
RATES = (1e-4, 3e-4, 1e-3, 3e-3)
AUGMENTATIONS = ({"flip": True, "crop": 0.7, "colour": 0.3}, {"crop": 0.85})


class Trials:
    def __init__(self, args: argparse.Namespace, output: Path) -> None:
        self._args, self._output, self._train = args, output, args.photos / "train"
        self._model = ontrain.load(args.model).with_new_head(sorted(path.name for path in self._train.iterdir()))
        self._test = self._read(args.photos / "test")

    def fine_tuned(self, seed: int) -> float:
        options = {"input_range": self._args.input_range, "threads": self._args.threads, "verbose": False}
        ontrain.fine_tune(self._args.model, self._train, self._output, seed=seed, **options)
        return self._judged(f"fine-tune, seed {seed}")

    def trained(self, rate: float, augmentation: int, seed: int) -> float:
        plain, varied = self._read(self._train), self._read(self._train, **AUGMENTATIONS[augmentation])
        loss, steps = ontrain.CategoricalCrossentropy(label_smoothing=0.1), EPOCHS * -(-len(plain) // BATCH)
        options = {"loss": loss, "batch_size": BATCH, "seed": seed, "threads": self._args.threads}
        head = ontrain.Trainer(self._model, learning_rate=3e-3, **options)
        head.fit(plain.x, plain.y, epochs=EPOCHS, verbose=False)
        decay = ontrain.CosineDecay(rate, steps - steps // 10, warmup_steps=steps // 10)
        whole = ontrain.Trainer(self._model, trainable="layers", learning_rate=decay, **options)
        whole.set_weights({name: values for name, values in head.get_weights().items() if name in head.trainable})
        title = f"rate {rate:g}, {AUGMENTATIONS[augmentation]}, seed {seed}"
        try:
            whole.fit(varied.x, varied.y, epochs=EPOCHS, verbose=False)
            whole.export(self._output)
        except (ontrain.DivergenceError, ontrain.ModelError) as problem:
            print(f"  {title}: {problem}", flush=True)
            return 0.0
        return self._judged(title)

    def _read(self, folder: Path, **augmentation: float) -> ontrain.Dataset:
        return ontrain.read_images(folder, self._model, input_range=self._args.input_range, **augmentation)

    def _judged(self, title: str) -> float:
        scores = litert.run(self._output, [np.asarray(self._test.x[:])])
        accuracy = float(np.mean(scores.argmax(-1) == self._test.y))
        print(f"  {title}: {accuracy:.1%}", flush=True)
        return accuracy


def searched(trials: Trials) -> list[float]:
    trained = functools.cache(trials.trained)
    grid = sorted(itertools.product(RATES, range(len(AUGMENTATIONS))), key=lambda each: -trained(*each, SEEDS[0]))
    return max(([trained(*each, seed) for seed in SEEDS] for each in grid[:2]), key=sum)


def main() -> None:
    sides = {"fine-tune": lambda trials: list(map(trials.fine_tuned, SEEDS)), "search": searched}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--input-range", type=float, nargs=2)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", choices=sides)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ontrain.TrainingWarning)  # some of the rates are meant to be too high
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(args, Path(folder, "out.tflite"))
        for name in [args.only] if args.only else sides:
            print(f"{name}: {np.mean(sides[name](trials)):.1%}", flush=True)


if __name__ == "__main__":
    main()
