"""Drawing which classes are taken for which."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

import ontrain
from ontrain._extras import require
from ontrain._files import atomic_write
from ontrain._text import printable
from ontrain.cli.data_options import has_class_numbers
from ontrain.graph import Port
from ontrain.training.confusion import Confusion, is_binary

_MOST_WITH_COUNTS = 25
_MOST_WITH_NAMES = 100


def plot(counts: Confusion, path: str) -> None:
    size = len(counts.classes)
    side = min(4 + 0.4 * size, 16)
    figure = _figures().Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true class")
    shares = counts.matrix / counts.matrix.sum(1, keepdims=True).clip(1)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.7)
    ticks = range(0, size, math.ceil(size / _MOST_WITH_NAMES))
    names = [printable(counts.names[tick])[:24] for tick in ticks]
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 3 else {}
    axes.set_xticks(ticks, names, parse_math=False, **slanted)
    axes.set_yticks(ticks, names, parse_math=False)
    if size <= _MOST_WITH_COUNTS:
        for row, column in np.argwhere(counts.matrix):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts.matrix[row, column], ha="center", va="center", color=colour, fontsize=9)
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
    if trained.targets.pick_one_class or (trained.targets.classify and is_binary(output)):
        return True
    return bool(data.classes) or has_class_numbers(data.y, output)
