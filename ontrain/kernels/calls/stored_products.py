"""A dense layer and a lookup whose frozen matrix is read as the file stores it."""

from typing import NamedTuple

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.kernels.calls.axes import merged
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import axis, even_block, sample_axis, walk
from ontrain.kernels.calls.products import tile_cycles, usual_tiles
from ontrain.kernels.calls.views import INT64, Destination, View
from ontrain.kernels.gemm import ROW_BLOCK
from ontrain.kernels.packing import COLUMNS, SPARE_ROWS
from ontrain.kernels.stored_gemm import RUN, Matrix, StoredLookup, StoredProduct, stored_lookup, stored_product


class Stored(NamedTuple):
    """Symmetric codes, with a scale for all, for each row, or for each block of a row."""

    codes: np.ndarray  # int8 [units, features]
    scales: np.ndarray

    @property
    def block(self) -> int:
        return self.codes.size // max(len(self.scales), len(self.codes))

    @property
    def is_readable(self) -> bool:
        is_dense = self.codes.flags.c_contiguous and self.codes.ctypes.data % 4 == 0
        return self.codes.dtype == np.int8 and self.codes.ndim == 2 and is_dense and self.block % RUN == 0


def forward(layer: Emitter, x: View, w: Stored, result: Destination) -> None:
    _multiply(layer, x, w, result, transposes=True)


def input_gradient(layer: Emitter, dy: View, w: Stored, result: Destination) -> None:
    _multiply(layer, dy, w, result, transposes=False)


def look_up(layer: Emitter, indices: View, w: Stored, y: View) -> None:
    codes, matrix = layer.as_stored(w.codes), _matrix(layer, w)
    arguments = StoredLookup(
        codes=codes, matrix=matrix, indices=indices, picks=indices.size, y=y, control=layer.control
    )
    layer.call(stored_lookup, arguments, layer.parts(y.size * layer.samples / 2))


def _matrix(layer: Emitter, w: Stored) -> Matrix:
    (units, features), blocks = w.codes.shape, w.codes.shape[1] // w.block

    def by_block() -> np.ndarray:
        return np.broadcast_to(w.scales, units * blocks).reshape(units, blocks).T

    scales = layer.made_once(("scales", id(w.scales), w.codes.shape), (blocks, units), by_block)
    return Matrix(scales=scales, units=units, features=features, block=w.block)


def _multiply(layer: Emitter, a: View, w: Stored, result: Destination, transposes: bool) -> None:
    (depth, columns), target = w.codes.shape[:: -1 if transposes else 1], layer.target
    rows = merged([sample_axis(a=a, c=result.view), axis(a.size // depth, a=depth, c=columns)], layer.samples)
    height = a.size // depth * (layer.samples if a.sample_stride else 1)
    parts = layer.parts(height * w.codes.size / (2 * target.lanes))
    own_columns = ceil_div(columns, parts)
    tile_rows, tile_vectors = min(usual_tiles(target), key=lambda tile: tile_cycles(target, height, own_columns, tile))
    width = tile_vectors * target.lanes
    # A band of A stays in L1, and the widened block in a quarter of L2.
    depth_block = even_block(depth, target.l1_bytes // 64, RUN)
    column_block = width * even_block(
        ceil_div(own_columns, width), max(target.l2_bytes // 16 // (depth_block * width), 1)
    )
    arguments = StoredProduct(
        a=a,
        b=layer.as_stored(w.codes),
        c=result.view,
        batch=walk([]),
        rows=walk(rows),
        depth=walk([axis(depth, a=1)]),
        columns=columns,
        b_column_stride=0,
        then=result.epilogue(),
        packed=layer.scratch((parts, depth_block + SPARE_ROWS, column_block)),
        offsets=layer.scratch((parts, 2 * (depth_block + ROW_BLOCK)), dtype=INT64),
        depth_block=depth_block,
        column_block=column_block,
        split=COLUMNS,
        ahead=a,
        tile_rows=tile_rows,
        tile_vectors=tile_vectors,
        matrix=_matrix(layer, w),
        transposes=transposes,
    )
    layer.call(stored_product, arguments, parts, flops=2 * a.size * columns)
