"""The model files that a library opens, and where in each its weights lie.

The library parses nothing. It knows a file by its size and by a digest of all but the weights that train, so it also
opens its own exports.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import Error
from ontrain.graph import Tensor
from ontrain.model.export import export_bytes
from ontrain.model.model import Model


class Patch(NamedTuple):
    """A weight that trains, as float32. Another signature may have a second copy of it."""

    start: int
    stop: int
    weight: str


@frozen
class ModelFile:
    model: Model
    patches: list[Patch]  # in order; none if an export would change other bytes too

    @property
    def data(self) -> memoryview:
        return memoryview(self.model.source.data)

    @property
    def digest(self) -> bytes:
        starts, stops = [0, *(each.stop for each in self.patches)], [*(each.start for each in self.patches), None]
        digest = hashlib.sha256()
        for start, stop in zip(starts, stops, strict=True):
            digest.update(self.data[start:stop])
        return digest.digest()

    def stored(self, name: str) -> tuple[Tensor, int] | None:
        """The constant that holds a weight, and its position, if it lies in the file as a plain array."""
        source = self.model.source
        weight = next((each for each in source.weights if each.name == name), None)
        if weight is None or (tensor := source.graph.tensors[weight.tensor]).data is None:
            return None
        start = tensor.data.ctypes.data - np.frombuffer(self.data, np.uint8).ctypes.data
        is_plain = tensor.data.flags.c_contiguous and tensor.data.dtype.name == tensor.dtype
        return (tensor, start) if is_plain and 0 <= start <= len(self.data) - tensor.data.nbytes else None


def model_files(model: Model, trainable: Collection[str]) -> list[ModelFile]:
    """The model's own file. If weights share bytes there, a copy in which each has its own comes last."""
    network = model.network
    initial = {each.name: network.initial_values(each) for each in network.weights if each.name in trainable}
    is_float = all(network.stored_form(each).dtype == "float32" for each in network.weights if each.name in initial)
    found = _patches(model, initial) if initial and is_float and not network.is_quantized else None
    if found is None:
        return [ModelFile(model, [])]
    marked, patches = found
    untied = _patched(marked, patches, initial)
    if untied == memoryview(model.source.data):
        return [ModelFile(model, patches)]
    return [ModelFile(model, []), ModelFile(model.reloaded(untied), patches)]


def _patches(model: Model, initial: Mapping[str, np.ndarray]) -> tuple[bytes, list[Patch]] | None:
    """Found by exporting two sets of random weights, so that C writes exactly what Python would."""
    random = np.random.default_rng(0)
    first, second = ({name: random.random(each.shape, np.float32) for name, each in initial.items()} for _ in range(2))
    try:
        one, other = export_bytes(model, first), export_bytes(model, second)
    except Error:
        return None
    patches = sorted(
        Patch(start, start + values.nbytes, name)
        for name, values in first.items()
        for start in _occurrences(values.tobytes(), one)
        if other.startswith(second[name].tobytes(), start)
    )
    is_whole = {patch.weight for patch in patches} == initial.keys() and _patched(one, patches, second) == other
    return (one, patches) if is_whole else None


def _occurrences(part: bytes, data: bytes) -> Iterator[int]:
    start = -1
    while (start := data.find(part, start + 1)) >= 0:
        yield start


def _patched(data: bytes, patches: list[Patch], values: Mapping[str, np.ndarray]) -> bytes:
    patched = bytearray(data)
    for start, stop, name in patches:
        patched[start:stop] = values[name].tobytes()
    return bytes(patched)
