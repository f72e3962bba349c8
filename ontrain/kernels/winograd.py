"""The tile transforms of Winograd's F(4 x 4, 3 x 3), which needs a quarter of a convolution's multiplications."""

from typing import Any

import numpy as np

from ontrain.kernels import lanes
from ontrain.kernels.arguments import Arguments, In, Out, Static, Work, present
from ontrain.kernels.compiler import inline, kernel
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.simd import at, chosen_formula, either, inside, load, share, store_first, vectors, zero_vector
from ontrain.kernels.target import LANES

OUTPUTS, TAPS, POINTS = 4, 3, 6  # along each axis of a tile


def _matrices() -> dict[str, np.ndarray]:
    """Toom-Cook's: a line of outputs is `output @ ((filter @ taps) * (input @ cells))`."""
    points = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; 1 and 2 would round several times worse

    def powers(count: int) -> np.ndarray:
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    cells = np.linalg.inv(powers(POINTS)).T
    cells[abs(cells) < 1e-12] = 0
    scale = np.array([row[row != 0][-1] for row in cells])[:, None]  # moved to the filter, which is transformed less
    outputs, filters = powers(OUTPUTS).T, powers(TAPS) * scale
    return {
        "input": cells / scale,
        "filter": filters,
        "output": outputs,
        "output_back": outputs.T,
        "filter_back": filters.T,
    }


MATRICES = _matrices()


def _times_matrix(name: str) -> Any:
    def apply(*cells: Any) -> list[Any]:
        results: list[Any] = []
        for row in MATRICES[name].tolist():
            (factor, cell), *rest = reversed([term for term in zip(row, cells, strict=False) if term[0]])
            total = cell * factor
            for factor, cell in rest:
                total = lanes.multiply_add(cell, factor, total)
            results.append(total)
        return results + [0] * (POINTS - len(results))

    return apply


_transform_line = chosen_formula(_times_matrix, POINTS, POINTS)


class Tiling(Arguments):
    """Cell (i, j) of tile (y, x) lies at row y * stride + i - top and column x * stride + j - left of an image.

    With a stride of 0 each tile is an image of its own, `tile_step` after the last.
    """

    height: int
    width: int
    stride: int
    top: int
    left: int
    image_step: int
    tile_step: int
    row_step: int
    column_step: int


class Transform(Arguments):
    """Each tile of y is M x M^T, for the matrix that `formula` names. Outside its image, x is 0 and y is left out."""

    x: In
    y: Out
    source: Tiling
    target: Tiling
    images: int
    per_sample: bool
    tiles_y: int
    tiles_x: int
    channels: int
    then: Epilogue  # an addend and a gate
    formula: Static
    size_in: Static
    size_out: Static


@inline
def _corner(t: Any, image: int, down: int, across: int, tile: int) -> tuple[int, int, int]:
    row, column = down * t.stride - t.top, across * t.stride - t.left
    return row, column, image * t.image_step + tile * t.tile_step + row * t.row_step + column * t.column_step


@kernel
def transform_tiles(t: Transform, work: Work) -> None:
    source, target, then = t.source, t.target, t.then
    adds = present(then.addend) and not (then.fresh and work.done == 0)
    line, half = vectors(6), vectors(36)
    start, stop = share(t.images * (work.count if t.per_sample else 1) * t.tiles_y, work.part, work.parts, 1)
    for band in range(start, stop):
        image, down = divmod(band, t.tiles_y)
        for across in range(t.tiles_x):
            top, left, x_at = _corner(source, image, down, across, down * t.tiles_x + across)
            row, column, y_at = _corner(target, image, down, across, down * t.tiles_x + across)
            rows, columns = min(t.size_out, target.height - row), min(t.size_out, target.width - column)
            whole = min(top, left) >= 0 and top + t.size_in <= source.height and left + t.size_in <= source.width
            for c in range(0, t.channels, LANES):
                for j in range(t.size_in):
                    cells = at(t.x, x_at + j * source.column_step + c)
                    if whole:
                        for i in range(t.size_in):
                            line[i] = load(cells, i * source.row_step)
                    else:
                        height = source.height if 0 <= left + j < source.width else 0
                        for i in range(t.size_in):
                            within = (top + i >= 0) & (top + i < height)
                            line[i] = load(either(at(cells, i * source.row_step), zero_vector(), within), 0)
                    done = _transform_line(t, line[0], line[1], line[2], line[3], line[4], line[5])
                    for i in range(t.size_out):
                        half[6 * i + j] = done[i]
                for i in range(rows):
                    h, position = at(half, 6 * i), y_at + i * target.row_step + c
                    done = _transform_line(t, h[0], h[1], h[2], h[3], h[4], h[5])
                    for j in range(t.size_out):
                        if j < columns:
                            value, cell = done[j], position + j * target.column_step
                            if t.size_out < POINTS:
                                if adds:
                                    value += load(then.addend, cell)
                                if present(then.gate):
                                    value = inside(load(then.gate, cell), then.low, then.high, value)
                            store_first(t.y, cell, value, t.channels - c)
