"""A model's inputs and outputs, as data meets them."""

from dataclasses import dataclass

from ontrain.graph.nodes import Quantization, Shape


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output of a model. Arrays for it are shaped (samples, *shape)."""

    name: str
    shape: Shape  # of one sample
    dtype: str  # as in the file
    quantization: Quantization | None = None
    aliases: tuple[str, ...] = ()  # its other names, from the file's signatures
