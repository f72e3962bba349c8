"""Where the cells that a sparse tensor stores lie in the dense one."""

import math
from typing import Any

import numpy as np

from ontrain.errors import ModelError
from ontrain.formats import schema
from ontrain.graph import Shape

_COMPRESSED = 1  # a level's format; otherwise it is dense


def stored_cells(sparsity: Any, shape: Shape, label: str) -> np.ndarray:
    """Their flat positions. The levels of the traversal are the tensor's axes, and then those of its blocks."""
    order, blocked, levels = (
        schema.numbers(sparsity.traversalOrder),
        schema.numbers(sparsity.blockMap),
        sparsity.dimMetadata,
    )
    damaged, rank = ModelError(f"{label} is sparse, and its indices are damaged"), len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels or ()) != len(order):
        raise damaged
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        side = levels[order.index(rank + number)].denseSize
        if not 0 <= axis < rank or side < 1 or sizes[axis] % side:
            raise damaged
        sizes, strides = [*sizes, side], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // side, strides[axis] * side
    cells = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format != _COMPRESSED:
            cells = np.add.outer(cells, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        ends, indices = (
            np.array(schema.numbers(getattr(each, "values", None)), np.int64)
            for each in (level.arraySegments, level.arrayIndices)
        )
        counts = np.diff(ends)
        is_whole = len(counts) == len(cells) and counts.sum() == len(indices) and (counts >= 0).all()
        if not is_whole or (counts > sizes[axis]).any() or ((indices < 0) | (indices >= sizes[axis])).any():
            raise damaged
        cells = np.repeat(cells, counts) + indices * strides[axis]
    return cells
