"""A picture of an arena."""

from collections.abc import Sequence
from typing import Any

from ontrain._extras import require
from ontrain._files import PathLike
from ontrain.backend.figures import save_figure
from ontrain.kernels.calls.views import Kind

_COLOURS = {Kind.ACTIVATION: "#4477aa", Kind.BACK_PROP: "#ee6677", Kind.LAYER_SCOPE: "#228833"}


def draw_arena(tensors: Sequence[Any], lower_bound: int, title: str, path: PathLike) -> None:
    figure = require("matplotlib.figure", "plot", "drawing a memory plan").Figure((11, 5.5), layout="constrained")
    unit, name = (2**20, "MiB") if lower_bound >= 2**20 else (2**10, "KiB")
    axes = figure.subplots()
    for kind, colour in _COLOURS.items():
        if chosen := [tensor for tensor in tensors if tensor.kind == kind]:
            axes.bar(
                [tensor.first for tensor in chosen],
                [tensor.bytes / unit for tensor in chosen],
                [tensor.last - tensor.first + 1 for tensor in chosen],
                [tensor.offset / unit for tensor in chosen],
                align="edge",
                color=colour,
                edgecolor="white",
                linewidth=0.25,
                label=str(kind),
            )
    axes.axhline(lower_bound / unit, color="black", linestyle="--", linewidth=0.8, label="lower bound")
    axes.set(title=title, xlabel="kernel call in one micro-batch: forward, then backward", ylabel=f"offset, {name}")
    axes.set_ylim(0, 1.05 * max(lower_bound, *(tensor.offset + tensor.bytes for tensor in tensors)) / unit)
    axes.margins(x=0)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path)
