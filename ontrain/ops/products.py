"""Matrix products as calls of the one product kernel: the choice of tile, blocks and split."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ontrain.kernels.product import BATCH, COLUMNS, ROW_BLOCK, ROWS, Product, Walk, product
from ontrain.kernels.runner import EVERY_MICRO_BATCH
from ontrain.kernels.target import L1_BYTES, L2_BYTES, LANES, VECTOR_REGISTERS
from ontrain.ops.layer import Emitter
from ontrain.ops.loops import Axis, merged
from ontrain.ops.views import Destination, Kind, View

# (rows, vectors). About ten sums keep two pipelined multiply-add units busy.
TILES = ((6, 2), (4, 3), (5, 2), (8, 1)) if VECTOR_REGISTERS == 16 else ((6, 4), (8, 3), (8, 2), (10, 1))
_A, _B, _C = range(3)


def axis(size: int, a: int = 0, b: int = 0, c: int = 0) -> Axis:
    """An axis of a product, with its steps in A, B and C."""
    return Axis(size, (a, b, c))


def sample_axis(a: View | None = None, b: View | None = None, c: View | None = None) -> Axis:
    steps = tuple(view.sample_step if view else 0 for view in (a, b, c))
    return Axis(1, steps, any(steps))


def multiply(
    layer: Emitter,
    a: View,
    b: View,
    target: Destination,
    *,
    rows: Sequence[Axis],
    depth: Sequence[Axis],
    columns: Axis,
    batch: Sequence[Axis] = (),
    schedule: int = EVERY_MICRO_BATCH,
) -> None:
    """target[batch, rows, columns] = the sum over depth of a[batch, rows, depth] * b[batch, depth, columns].

    The views give only where each tensor starts. The columns must be adjacent in the target. One of the three
    lists may start with a `sample_axis`.
    """
    assert columns.size == 1 or columns.steps[_C] == 1
    samples = schedule if schedule > 0 else layer.samples
    walks = {name: merged(axes, samples) for name, axes in (("batch", batch), ("rows", rows), ("depth", depth))}
    for name, axes in walks.items():
        if len(axes) > 3:  # more than the kernel walks, so the shortest becomes a loop here
            peeled = min(axes[1:], key=lambda each: each.size)
            pieces: dict[str, Any] = {**walks, name: [each for each in axes if each is not peeled]}
            for n in range(peeled.size):
                piece = target.again() if n and name == "depth" else target
                piece = piece.at(target.view.shifted(n * peeled.steps[_C]))
                starts = a.shifted(n * peeled.steps[_A]), b.shifted(n * peeled.steps[_B])
                multiply(layer, *starts, piece, columns=columns, schedule=schedule, **pieces)
            return
    batches, height, deep = (math.prod(each.length(samples) for each in axes) for axes in walks.values())
    tile_rows, tile_vectors = choose_tile(height, columns.size)
    width = tile_vectors * LANES
    parts = layer.parts(batches * height * deep * columns.size / (2 * LANES))
    split = _choose_split(parts, batches, -(-height // tile_rows), -(-columns.size // width), columns.size > height)
    column_step = columns.steps[_B] if columns.size > 1 else 1
    line = merged([each._replace(steps=each.steps[_B : _B + 1]) for each in walks["depth"]], samples)
    line_step = line[0].steps[0] if line else 0
    in_place = column_step == 1 and len(line) <= 1 and _reads_well_in_place(line_step, height, tile_rows)
    depth_block, column_block = _choose_blocks(deep, columns.size, width, in_place)
    if height <= tile_rows and deep * columns.size > L2_BYTES // 4:  # B is used once, so read it in the order it lies
        depth_block, column_block = (8, -(-columns.size // width) * width) if in_place else (min(deep, 2048), width)
    depth_walk = _walk(walks["depth"])
    if in_place:
        depth_walk.b = (*depth_walk.b[:2], line_step)
    arguments = Product(
        a=a,
        b=b,
        c=target.view,
        batch=_walk(walks["batch"]),
        rows=_walk(walks["rows"]),
        depth=depth_walk,
        columns=columns.size,
        b_column_step=column_step,
        then=target.epilogue(),
        packed=None if in_place else layer.scratch((parts, depth_block + 3, column_block)),
        offsets=layer.scratch((parts, 4 * (depth_block + ROW_BLOCK))),
        depth_block=depth_block,
        column_block=column_block,
        split=split,
        tile_rows=tile_rows,
        tile_vectors=tile_vectors,
    )
    large = max((a, b), key=lambda view: view.buffer.bytes)
    if large.buffer.bytes > L2_BYTES and large.buffer.kind in (Kind.ACTIVATION, Kind.BACK_PROP):
        _read_ahead(arguments, large, walks, samples, whole=depth_block >= deep and column_block >= columns.size)
    flops = 2 * batches * height * deep * columns.size // samples
    layer.call(product, arguments, parts, flops=flops, schedule=schedule)


def _read_ahead(p: Product, large: View, walks: dict[str, list[Axis]], samples: int, whole: bool) -> None:
    """An operand too large for L2 that is read from end to end is fetched a little ahead of its use."""
    side = _A if large is p.a else _B
    by_rows = side == _A and len(walks["rows"]) == 1 and walks["rows"][0].steps[_A] > 1
    axes = walks["rows" if by_rows else "depth"]
    if len(axes) == 1 and not walks["batch"] and (whole or not by_rows):
        step = axes[0].steps[side]
        p.ahead = large.shifted(step * (3 * p.tile_rows if by_rows else p.depth_block))
        p.ahead_bytes = 4 * step * axes[0].length(samples)


def fetch_weights_early(products: Sequence[Product]) -> None:
    """Weights come from memory anew for each micro-batch, so each product fetches those of the next."""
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


def tile_cycles(rows: int, columns: int, tile: tuple[int, int]) -> float:
    """For one step of depth over the whole matrix, on two multiply-adds and two loads a cycle."""
    tile_rows, vectors = tile
    cycles = max(tile_rows * vectors, tile_rows + vectors + 2) / 2 + 0.25
    return -(-rows // tile_rows) * -(-columns // (vectors * LANES)) * cycles


def choose_tile(rows: int, columns: int) -> tuple[int, int]:
    return min(TILES, key=lambda tile: tile_cycles(rows, columns, tile))


def _reads_well_in_place(step: int, rows: int, tile_rows: int) -> bool:
    """Packing costs one pass over B, and saves each band of rows from striding through it."""
    return abs(step) <= 128 or rows <= 6 * tile_rows


def _choose_blocks(depth: int, columns: int, width: int, in_place: bool) -> tuple[int, int]:
    """A block of B stays in a quarter of L2, and a band of A in L1. Packing reads long rows best."""
    panels, room = -(-columns // width), L2_BYTES // 16
    deepest = min(max(room // (panels * width), L1_BYTES // 256), L1_BYTES // 128) if in_place else L1_BYTES // 24
    depth_block = _even_block(depth, deepest, 4)
    return depth_block, width * _even_block(panels, max(room // (depth_block * width), 1), 1)


def _even_block(size: int, most: int, grain: int) -> int:
    return -(-size // (-(-size // most) * grain)) * grain


def _choose_split(parts: int, batches: int, bands: int, panels: int, wide: bool) -> int:
    """Parts that share out the rows each read all of B, and those that share out the columns all of A."""
    counts = {BATCH: (batches, 1.0), ROWS: (bands, 0.85 if wide else 0.99), COLUMNS: (panels, 0.99 if wide else 0.85)}
    return max(counts, key=lambda split: counts[split][1] * counts[split][0] / -(-counts[split][0] // parts))


def _walk(axes: list[Axis]) -> Walk:
    """The samples, if they are there, must be the outer of the three axes, and the inner one is best long."""
    first, rest, single = axes[:1], axes[1:], axis(1)
    if first and first[0].per_sample and not rest:
        size, steps, _ = first[0]
        levels = [Axis(1, tuple(step * size for step in steps)), single, Axis(size, steps)]
    elif first and first[0].per_sample:
        levels = first + [single] * (3 - len(axes)) + rest
    else:
        levels = [single] * (3 - len(axes)) + axes
    a, b, c = zip(*(level.steps for level in levels), strict=True)
    return Walk(sizes=[level.size for level in levels], a=a, b=b, c=c, per_sample=bool(first) and first[0].per_sample)
