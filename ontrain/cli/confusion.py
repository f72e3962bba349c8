"""Counting which classes are taken for which."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ontrain
from ontrain._extras import require
from ontrain._files import atomic_write
from ontrain._text import printable
from ontrain.cli.data_options import has_class_numbers
from ontrain.data.classes import class_count
from ontrain.data.dataset import as_list
from ontrain.graph import Port

_MOST_WITH_COUNTS = 25
_MOST_WITH_NAMES = 100


@dataclass(frozen=True)
class Confusion:
    """Of the classes that occur or are predicted, `matrix[a, b]` counts samples of the a-th taken for the b-th."""

    classes: list[int]
    names: list[str]
    matrix: np.ndarray

    def by_class(self) -> list[dict[str, Any]]:
        columns = (self.matrix.diagonal().tolist(), self.matrix.sum(1).tolist(), self.matrix.sum(0).tolist())
        return [
            {
                "class": number,
                "name": name,
                "samples": actual,
                "recall": right / actual if actual else None,
                "precision": right / predicted if predicted else None,
                "f1": 2 * right / (actual + predicted),
            }
            for number, name, right, actual, predicted in zip(self.classes, self.names, *columns, strict=True)
        ]

    def plot(self, path: str) -> None:
        size = len(self.classes)
        side = min(4 + 0.4 * size, 16)
        figure = _figures().Figure(figsize=(side + 1, side), layout="constrained")
        axes = figure.add_subplot(xlabel="predicted", ylabel="true class")
        shares = self.matrix / self.matrix.sum(1, keepdims=True).clip(1)
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.7)
        ticks = range(0, size, math.ceil(size / _MOST_WITH_NAMES))
        names = [printable(self.names[tick])[:24] for tick in ticks]
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 3 else {}
        axes.set_xticks(ticks, names, parse_math=False, **slanted)
        axes.set_yticks(ticks, names, parse_math=False)
        if size <= _MOST_WITH_COUNTS:
            for row, column in np.argwhere(self.matrix):
                colour = "white" if shares[row, column] > 0.6 else "black"
                axes.text(column, row, self.matrix[row, column], ha="center", va="center", color=colour, fontsize=9)
        with atomic_write(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120)


def _figures() -> Any:
    return require("matplotlib.figure", "plot", "Drawing a confusion matrix")


def check_picture(path: str) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ontrain.OptionError(f"cannot draw {path}: name a .png, .svg or .pdf file")
    _figures()


def applies(trainer: ontrain.Trainer, data: ontrain.Dataset, output: Port) -> bool:
    """Whether each sample, or each pixel, belongs to one class."""
    (trained,) = trainer.parts.engine.trained_outputs
    if trained.targets.pick_one_class or (trained.targets.classify and _is_binary(output)):
        return True
    return bool(data.classes) or has_class_numbers(data.y, output)


def _is_binary(output: Port) -> bool:
    return output.shape[-1:] in ((), (1,))


def count(trainer: ontrain.Trainer, data: ontrain.Dataset, output: Port) -> Confusion:
    width = class_count(output)
    pairs: Counter[int] = Counter()
    (trained,) = trainer.parts.engine.trained_outputs
    for start in range(0, len(data), trainer.batch_size):
        rows = np.arange(start, min(start + trainer.batch_size, len(data)))
        scores, targets = trainer.predict([x[rows] for x in as_list(data.x)]), np.asarray(data.y[rows])
        if _is_binary(output):
            labels, actual, predicted = targets, targets > 0.5, scores > trained.threshold
        else:
            labels = targets if has_class_numbers(targets, output) else targets.reshape(scores.shape).argmax(-1)
            actual, predicted = labels, scores.argmax(-1)
        known = np.isin(labels.ravel(), trained.targets.void, invert=True)
        codes = actual.ravel()[known].astype(np.int64) * width + predicted.ravel()[known]
        codes, sizes = np.unique(codes, return_counts=True)
        pairs.update(dict(zip(codes.tolist(), sizes.tolist(), strict=True)))
    classes, cells = np.unique(np.divmod(np.array(list(pairs), np.int64), width), return_inverse=True)
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    matrix[tuple(cells.reshape(2, -1))] = list(pairs.values())
    return Confusion(classes.tolist(), [data.classes[n] if data.classes else str(n) for n in classes], matrix)
