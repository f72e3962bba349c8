"""When a product has so few rows that transposing B would cost as much as the arithmetic, and the call for it."""

from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import A, B, C, Factors, axis
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.dots import Dots, dots
from ontrain.kernels.target import Target

_MOST_ROWS = 16
_LEAST_VECTORS = 32  # of depth, or else summing the lanes of each result outweighs the gain


def suits(target: Target, f: Factors, result: Destination) -> bool:
    if f.batch or result.addend or result.gate or len(f.rows) > 1 or len(f.depth) != 1:
        return False
    size, strides, per_sample = f.depth[0]
    is_long = size >= _LEAST_VECTORS * target.lanes
    return strides[A] == strides[B] == 1 and not per_sample and is_long and f.length(f.rows) <= _MOST_ROWS


def multiply(layer: Emitter, f: Factors, result: Destination, cadence: int) -> None:
    rows = f.rows[0] if f.rows else axis(1)
    tile_rows, tile_columns = (1, 4) if f.length(f.rows) == 1 else (4, 3)
    arguments = Dots(
        a=f.a,
        b=f.b,
        c=result.view,
        rows=rows.size,
        per_sample=rows.per_sample,
        depth=f.depth[0].size,
        columns=f.columns.size,
        a_stride=rows.strides[A],
        b_stride=f.columns.strides[B],
        c_stride=rows.strides[C],
        then=result.epilogue(),
        tile_rows=tile_rows,
        tile_columns=tile_columns,
    )
    layer.call(dots, arguments, layer.parts(f.multiplications / layer.target.lanes), flops=f.flops, cadence=cadence)
