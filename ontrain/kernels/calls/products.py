"""Matrix products as kernel calls: the choice of kernel, and for the usual one its tile, blocks and split."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from ontrain._arithmetic import ceil_div, round_up
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls import dot_products, sparse_products
from ontrain.kernels.calls.axes import Axis, merged
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import A, B, C, Factors, even_block, walk
from ontrain.kernels.calls.views import INT64, Destination, Kind, View
from ontrain.kernels.gemm import ROW_BLOCK, Product, product
from ontrain.kernels.packing import BATCH, COLUMNS, ROWS, SPARE_ROWS
from ontrain.kernels.sparse_gemm import SparseProduct
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH
from ontrain.kernels.target import Target

Tile = tuple[int, int]  # rows, vectors

# By the number of vector registers. About ten sums keep two pipelined multiply-add units busy.
TILES: dict[int, Sequence[Tile]] = {16: ((6, 2), (4, 3), (5, 2), (8, 1)), 32: ((6, 4), (8, 3), (8, 2), (10, 1))}
ARM_TILES = ((6, 4), (8, 3), (8, 2), (12, 1))  # one vector wide, a lower tile waits for its loads
# A product this shallow waits for its stores, and with AVX-512 a large tile's come in a burst that nothing hides.
# On Zen 4 these are 1.1 to 1.5 times as fast for it.
_SHALLOW, SHALLOW_TILES = 64, ((4, 3), (6, 2), (10, 1))

_SHORT_STRIDE, _FEW_BANDS = 128, 6  # within either, B is read as well in place as packed
_STREAMED_ROWS, _STREAMED_DEPTH = 8, 2048  # a block of a large B that is used once: in place, and packed
_BANDS_AHEAD = 3  # of A, for a prefetch
_CHEAP_SPLIT, _COSTLY_SPLIT = 0.99, 0.85  # a split's speed, by whether all parts read the smaller factor or the larger


def multiply(
    layer: Emitter,
    a: View,
    b: View,
    result: Destination,
    *,
    rows: Sequence[Axis],
    depth: Sequence[Axis],
    columns: Axis,
    batch: Sequence[Axis] = (),
    cadence: int = EVERY_MICRO_BATCH,
) -> None:
    """result[batch, rows, columns] = the sum over depth of a[batch, rows, depth] * b[batch, depth, columns].

    The views give only where each tensor starts. The columns must be adjacent in the result. One of the three
    lists may start with a `sample_axis`.
    """
    assert columns.size == 1 or columns.strides[C] == 1
    samples = cadence if cadence > 0 else layer.samples
    walks = {name: merged(axes, samples) for name, axes in (("batch", batch), ("rows", rows), ("depth", depth))}
    for name, axes in walks.items():
        if len(axes) > 3:  # more than the kernel walks, so the shortest becomes a loop here
            peeled = min(axes[1:], key=lambda each: each.size)
            pieces: dict[str, Any] = {**walks, name: [each for each in axes if each is not peeled]}
            for n in range(peeled.size):
                piece = result.again() if n and name == "depth" else result
                piece = piece.at(result.view.shifted(n * peeled.strides[C]))
                starts = a.shifted(n * peeled.strides[A]), b.shifted(n * peeled.strides[B])
                multiply(layer, *starts, piece, columns=columns, cadence=cadence, **pieces)
            return
    f = Factors(a, b, walks["batch"], walks["rows"], walks["depth"], columns, samples)
    if dot_products.suits(layer.target, f, result):
        return dot_products.multiply(layer, f, result, cadence)
    size = f.length(f.rows), columns.size
    tile = choose_tile(layer.target, *size, f.length(f.depth))
    if not sparse_products.multiply_if_quicker(layer, f, result, tile_cycles(layer.target, *size, tile), cadence):
        _multiply_in_tiles(layer, f, result, tile, cadence)


def _multiply_in_tiles(layer: Emitter, f: Factors, result: Destination, tile: Tile, cadence: int) -> None:
    a, b, columns, samples, (tile_rows, tile_vectors) = f.a, f.b, f.columns, f.samples, tile
    batches, height, deep = f.length(f.batch), f.length(f.rows), f.length(f.depth)
    target = layer.target
    width = tile_vectors * target.lanes
    parts = layer.parts(f.multiplications / (2 * target.lanes))
    # The next layer shares out the rows of an activation, so those stay with their thread unless B is the larger.
    wide = columns.size > height and (result.view.buffer.kind == Kind.GRADIENT or deep > height)
    split = _choose_split(parts, batches, ceil_div(height, tile_rows), ceil_div(columns.size, width), wide)
    column_stride = columns.strides[B] if columns.size > 1 else 1
    line = merged([each._replace(strides=each.strides[B : B + 1]) for each in f.depth], samples)
    line_stride = line[0].strides[0] if line else 0
    in_place = column_stride == 1 and len(line) <= 1 and _reads_well_in_place(line_stride, height, tile_rows)
    depth_block, column_block = _choose_blocks(target, deep, columns.size, width, column_stride == 1)
    if height <= tile_rows and deep * columns.size > target.l2_bytes // b.dtype.itemsize:
        # B is used once, so read it in the order it lies.
        depth_block, column_block = (
            (_STREAMED_ROWS, round_up(columns.size, width)) if in_place else (min(deep, _STREAMED_DEPTH), width)
        )
    depth_walk = walk(f.depth)
    if in_place:
        depth_walk.b = (*depth_walk.b[:2], line_stride)
    arguments = Product(
        a=a,
        b=b,
        c=result.view,
        batch=walk(f.batch),
        rows=walk(f.rows),
        depth=depth_walk,
        columns=columns.size,
        b_column_stride=column_stride,
        then=result.epilogue(),
        packed=None if in_place else layer.scratch((parts, depth_block + SPARE_ROWS, column_block)),
        offsets=layer.scratch((parts, 2 * (depth_block + ROW_BLOCK)), dtype=INT64),
        depth_block=depth_block,
        column_block=column_block,
        split=split,
        tile_rows=tile_rows,
        tile_vectors=tile_vectors,
    )
    large = max((a, b), key=lambda view: view.buffer.bytes)
    if large.buffer.bytes > target.l2_bytes and large.buffer.kind in (Kind.ACTIVATION, Kind.BACK_PROP):
        _read_ahead(arguments, large, f, whole=depth_block >= deep and column_block >= columns.size)
    overwrites = result.spent_gate(a, b) if depth_block >= deep else []  # or else partial sums would spoil the gate
    layer.call(product, arguments, parts, flops=f.flops, cadence=cadence, overwrites=overwrites)


def _read_ahead(p: Product, large: View, f: Factors, whole: bool) -> None:
    """An operand too large for L2 that is read from end to end is fetched a little ahead of its use."""
    side = A if large is p.a else B
    by_rows = side == A and len(f.rows) == 1 and f.rows[0].strides[A] > 1
    axes = f.rows if by_rows else f.depth
    if len(axes) == 1 and not f.batch and (whole or not by_rows):
        stride = axes[0].strides[side]
        p.ahead = large.shifted(stride * (_BANDS_AHEAD * p.tile_rows if by_rows else p.depth_block))
        p.ahead_bytes = large.dtype.itemsize * stride * f.length(axes)


def fetch_weights_early(calls: Iterable[Arguments]) -> None:
    """Weights come from memory anew for each micro-batch, so each product fetches those of the next."""
    products: list[Any] = [each for each in calls if type(each) in (Product, SparseProduct)]
    for current, following in itertools.pairwise(products):
        weights = following.b.buffer
        if (
            current.ahead is None
            and weights.kind in (Kind.TRAINABLE, Kind.CONSTANT)
            and weights is not current.b.buffer
        ):
            current.ahead, current.ahead_bytes = View.of(weights, ()), weights.bytes
    for each in products:
        each.ahead = each.ahead or each.a  # a prefetch of an unmapped address would walk the page tables


def tile_cycles(target: Target, rows: int, columns: int, tile: Tile) -> float:
    """For one cell of depth over the whole matrix, on two multiply-adds and two loads a cycle."""
    tile_rows, vectors = tile
    cycles = max(tile_rows * vectors, tile_rows + vectors + 2) / 2 + 0.25
    return ceil_div(rows, tile_rows) * ceil_div(columns, vectors * target.lanes) * cycles


def usual_tiles(target: Target) -> Sequence[Tile]:
    return ARM_TILES if target.is_arm else TILES[target.registers]


def choose_tile(target: Target, rows: int, columns: int, depth: float = math.inf) -> Tile:
    is_shallow = target.lanes == 16 and depth <= _SHALLOW
    tiles = SHALLOW_TILES if is_shallow and not target.is_arm else usual_tiles(target)
    return min(tiles, key=lambda tile: tile_cycles(target, rows, columns, tile))


def least_cycles(target: Target, rows: int, columns: int) -> float:
    """`tile_cycles`, with the best tile."""
    return tile_cycles(target, rows, columns, choose_tile(target, rows, columns))


def _reads_well_in_place(stride: int, rows: int, tile_rows: int) -> bool:
    """Packing costs one pass over B, and saves each band of rows from striding through it."""
    return abs(stride) <= _SHORT_STRIDE or rows <= _FEW_BANDS * tile_rows


def _choose_blocks(target: Target, depth: int, columns: int, width: int, by_rows: bool) -> tuple[int, int]:
    """A block of B stays in a quarter of L2, and a band of A in L1. B is read best in long runs, the way it lies."""
    panels, room, l1_bytes = ceil_div(columns, width), target.l2_bytes // 16, target.l1_bytes
    deepest = min(max(room // (panels * width), l1_bytes // 256), l1_bytes // 128) if by_rows else l1_bytes // 24
    depth_block = even_block(depth, deepest, 4)
    return depth_block, width * even_block(panels, max(room // (depth_block * width), 1), 1)


def _choose_split(parts: int, batches: int, bands: int, panels: int, wide: bool) -> int:
    """Parts that share out the rows each read all of B, and those that share out the columns all of A."""
    pieces = {BATCH: batches, ROWS: bands, COLUMNS: panels}
    worth = {
        BATCH: 1.0,
        ROWS: _COSTLY_SPLIT if wide else _CHEAP_SPLIT,
        COLUMNS: _CHEAP_SPLIT if wide else _COSTLY_SPLIT,
    }
    return max(pieces, key=lambda split: worth[split] * pieces[split] / ceil_div(pieces[split], parts))
