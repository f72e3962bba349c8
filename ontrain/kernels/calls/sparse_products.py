"""When a product is worth taking by the nonzero cells of one factor, and the call that does."""

from ontrain._arithmetic import ceil_div
from ontrain.kernels.calls.axes import Axis
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import A, B, C, Factors, even_block, walk
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.packing import COLUMNS, ROWS, SPARE_ROWS
from ontrain.kernels.sparse_gemm import MOST_DEPTH, MOST_ROWS, MOST_VECTORS, SparseProduct, sparse_product
from ontrain.kernels.target import LINE, Target

_WIDTHS = (8, 10, MOST_VECTORS)  # in vectors: enough sums to keep two pipelined multiply-add units busy
# With AVX-512, few layers are that wide, and many processors have only one such unit. On Zen 4, products of 96
# columns are 1.4 to 1.6 times as fast at 6 vectors as in dense tiles.
_WIDTHS_OF_16_LANES = (6, *_WIDTHS)
_NONZERO = 0.6  # the share to plan for: a half with random weights, and often more once trained
_ROW_CYCLES = 25  # to list a row's nonzero cells in one block, and to fetch and keep its sums
_TURNING_CYCLES = 4  # to transpose one vector of the result
_CLEARLY_QUICKER = 0.9
FEW_ROWS = 24  # below this, packing B costs more than the zeros


def widths(target: Target) -> tuple[int, ...]:
    """NEON has no instruction that gathers a bit from each lane, and fewer loads to a multiply-add."""
    return () if not target.is_x86 else _WIDTHS_OF_16_LANES if target.lanes == 16 else _WIDTHS


def _flipped(f: Factors) -> Factors:
    """The same product, transposed."""

    def swap(each: Axis) -> Axis:
        return each._replace(strides=(each.strides[B], each.strides[A], each.strides[C]))

    return Factors(f.b, f.a, [], [swap(f.columns)], [swap(each) for each in f.depth], swap(f.rows[0]), f.samples)


def _is_transposed(f: Factors) -> bool:
    return f.depth[-1].strides[A] != 1


def _depth_block(target: Target, f: Factors, vectors: int) -> int:
    """A block of B fills three quarters of L1 at most."""
    run = f.length(f.depth) if _is_transposed(f) else f.depth[-1].size
    return even_block(run, min(3 * target.l1_bytes // (16 * vectors * target.lanes), MOST_DEPTH))


def _fits(target: Target, f: Factors) -> bool:
    """The kernel loads whole vectors of A, along the depth or along the rows."""
    if not f.a.buffer.has_zeros or f.length(f.rows) < FEW_ROWS:
        return False
    inner = f.rows[-1]
    in_vectors = inner.strides[A] == 1 and not inner.per_sample and (len(f.rows) == 1 or inner.size % target.lanes == 0)
    return in_vectors or not _is_transposed(f)


def _cycles(target: Target, f: Factors, vectors: int) -> float:
    """For one cell of depth over the whole matrix, as `products.tile_cycles` counts."""
    cycles = _NONZERO * (vectors + 1) / 2 + _ROW_CYCLES / _depth_block(target, f, vectors)
    if f.columns.strides[C] != 1:
        cycles += _TURNING_CYCLES * vectors / f.length(f.depth)
    return f.length(f.rows) * ceil_div(f.columns.size, vectors * target.lanes) * cycles


def multiply_if_quicker(layer: Emitter, f: Factors, result: Destination, dense_cycles: float, cadence: int) -> bool:
    """Make the call, unless there are no zeros to skip or it would not beat `dense_cycles`."""
    if f.batch or not (f.rows and f.depth):
        return False
    target, ways = layer.target, [f]
    if len(f.rows) == 1 and not (f.rows[0].per_sample or result.bias or result.clamp or result.gate):
        ways.append(_flipped(f))
    choices = [(way, vectors) for way in ways if _fits(target, way) for vectors in widths(target)]
    if not choices:
        return False
    f, vectors = min(choices, key=lambda choice: _cycles(target, *choice))
    if _cycles(target, f, vectors) > _CLEARLY_QUICKER * dense_cycles:
        return False
    rows, width, depth_block = f.length(f.rows), vectors * target.lanes, _depth_block(target, f, vectors)
    parts = layer.parts(f.multiplications / (2 * target.lanes))
    by_columns = ceil_div(f.columns.size, width) % parts == 0 and rows < MOST_ROWS * parts
    row_block = even_block(rows if by_columns else ceil_div(rows, parts), MOST_ROWS, LINE)
    arguments = SparseProduct(
        a=f.a,
        b=f.b,
        c=result.view,
        rows=walk(f.rows),
        depth=walk(f.depth),
        columns=f.columns.size,
        b_column_stride=f.columns.strides[B],
        c_column_stride=f.columns.strides[C],
        transposed=_is_transposed(f),
        then=result.epilogue(),
        scratch=layer.scratch((parts, depth_block + SPARE_ROWS + row_block, width)),
        depth_block=depth_block,
        row_block=row_block,
        split=COLUMNS if by_columns else ROWS,
        tile_vectors=vectors,
    )
    layer.call(sparse_product, arguments, parts, flops=f.flops, cadence=cadence, overwrites=result.spent_gate(f.a, f.b))
    return True
