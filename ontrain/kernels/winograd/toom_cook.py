"""The matrices of Winograd's convolutions with three taps, as arithmetic on vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.simd import chosen_formula

TAPS, MOST_POINTS = 3, 6
MOST_CELLS = MOST_POINTS * MOST_POINTS
# By the outputs along a side of a tile. Infinity is a point too; 1 and 2 would round several times worse than these.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}


def _matrix(name: str, outputs: int) -> np.ndarray:
    """A line of outputs is `output @ ((filter @ taps) * (input @ cells))`. Each `_back` is a transpose."""
    points = np.array(_POINTS[outputs])

    def powers(count: int) -> np.ndarray:
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    cells = np.linalg.inv(powers(outputs + TAPS - 1)).T.round(12)
    scale = np.array([row[row != 0][-1] for row in cells])[:, None]  # moved to the filter, which is transformed less
    matrix = {"input": cells / scale, "filter": powers(TAPS) * scale, "output": powers(outputs).T}[name.split("_")[0]]
    return matrix.T if name.endswith("_back") else matrix


def _butterflies(line: Sequence[Any]) -> list[Any]:
    """The sum and the difference for each pair of opposite points."""
    pairs = [(line[n] + line[n + 1], line[n] - line[n + 1]) for n in range(1, len(line) - 1, 2)]
    return [line[0], *(cell for pair in pairs for cell in pair), line[-1]]


def _times(matrix: np.ndarray, cells: Sequence[Any]) -> list[Any]:
    results = []
    for row in matrix.round(10).tolist():
        (factor, cell), *rest = sorted((t for t in zip(row, cells, strict=False) if t[0]), key=lambda t: t[0] != 1)
        total = cell * factor
        for factor, cell in rest:
            if abs(factor) == 1:
                total = total + cell if factor > 0 else total - cell
            else:
                total = lanes.multiply_add(cell, factor, total)
        results.append(total)
    return results


def _line_formula(name: str, outputs: int) -> Callable[..., list[Any]]:
    """Opposite points share their even and their odd terms, which leaves half of the matrix zero."""
    matrix, points = _matrix(name, outputs), outputs + TAPS - 1
    halving = np.linalg.inv(_butterflies(list(np.eye(points))))

    def apply(*cells: Any) -> list[Any]:
        if len(matrix) == points:
            results = _butterflies(_times(halving @ matrix, cells))
        else:
            results = _times(matrix @ halving, _butterflies(cells[:points]))
        return results + [0] * (MOST_POINTS - len(results))

    return apply


def line_transform(name: str) -> Any:
    """For kernels whose `formula` is a tile's side: MOST_POINTS cells in and out, of which the spare mean nothing."""
    return chosen_formula(lambda outputs: _line_formula(name, outputs), MOST_POINTS, MOST_POINTS)
