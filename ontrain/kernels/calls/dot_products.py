"""When a product has so few rows that transposing B would cost as much as the arithmetic, and the call for it."""

from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.calls.walks import A, B, C, Factors, axis
from ontrain.kernels.dots import Dots, dots
from ontrain.kernels.target import LANES

_MOST_ROWS = 16
_LEAST_DEPTH = 32 * LANES  # or else summing the lanes of each result outweighs the gain


def suits(f: Factors, target: Destination) -> bool:
    if f.batch or target.addend or target.gate or len(f.rows) > 1 or len(f.depth) != 1:
        return False
    size, strides, per_sample = f.depth[0]
    return strides[A] == strides[B] == 1 and not per_sample and size >= _LEAST_DEPTH and f.length(f.rows) <= _MOST_ROWS


def multiply(layer: Emitter, f: Factors, target: Destination, cadence: int) -> None:
    rows = f.rows[0] if f.rows else axis(1)
    tile_rows, tile_columns = (1, 4) if f.length(f.rows) == 1 else (4, 3)
    arguments = Dots(
        a=f.a,
        b=f.b,
        c=target.view,
        rows=rows.size,
        per_sample=rows.per_sample,
        depth=f.depth[0].size,
        columns=f.columns.size,
        a_stride=rows.strides[A],
        b_stride=f.columns.strides[B],
        c_stride=rows.strides[C],
        then=target.epilogue(),
        tile_rows=tile_rows,
        tile_columns=tile_columns,
    )
    layer.call(dots, arguments, layer.parts(f.multiplications / LANES), flops=f.flops, cadence=cadence)
