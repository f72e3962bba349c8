"""An LSTM's walk through time, forward and back. One call takes all time steps, so planning does not grow with them.

The products with the inputs, and the weights' gradients, are plain matrix products over all times, and are not here.
The gates are in the order input, forget, cell, output; with three, the input gate is one minus the forget gate.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Work
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.compiler import kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    clip,
    first_lane,
    first_lanes,
    fma,
    formula,
    inside,
    lane_sum,
    load,
    present,
    share,
    splat,
    store_first,
    vectors,
    words,
)

_TOGETHER = 4  # sequences that share each pass over the recurrent weights
_SUMS = 2 * _TOGETHER
_logistic = formula(lambda x: lanes.logistic(x))
_tanh = formula(lambda x: lanes.tanh(x))
_inverse_deviation = formula(lambda variance: 1 / lanes.sqrt(variance + 1e-8))


class Cell(Arguments):
    """What both directions need to know."""

    sequences: int  # in one invocation
    time_steps: int
    gates: int
    units: int
    outputs: int
    uses_tanh: bool  # on the cell gate and the cell's output; otherwise a clamp to low..high
    low: float
    high: float
    cell_limit: float
    output_limit: float
    recurrent: In  # [outputs, gates * units] forward, and transposed going back
    projection: In  # optional: [units, outputs] forward, and transposed going back
    peepholes: In  # optional: [gates, units], zero for the cell gate
    scales: In  # optional, for layer normalization: [gates, units]


@subroutine
def _product(y: Any, y_stride: int, addend: Any, addend_stride: int, a: Any, a_stride: int, b: Any, sizes: Any) -> None:
    """y = addend + a b, for up to `_TOGETHER` rows. An addend with a negative stride is left out."""
    rows, depth, columns = sizes
    sums, a_at = vectors(_SUMS), words(_TOGETHER)
    for r in range(_TOGETHER):
        a_at[r] = min(r, rows - 1) * a_stride
    for j in range(0, columns, 2 * LANES):
        for n in range(_SUMS):
            sums[n] = splat(0)
        for k in range(depth):
            left, right = load(b, k * columns + j), load(b, k * columns + j + LANES)
            for r in range(_TOGETHER):
                cell = splat(a[a_at[r] + k])
                sums[2 * r], sums[2 * r + 1] = fma(cell, left, sums[2 * r]), fma(cell, right, sums[2 * r + 1])
        for n in range(_SUMS):
            r, column = n // 2, j + n % 2 * LANES
            if r < rows and column < columns:
                total = sums[n] + load(addend, r * addend_stride + column) if addend_stride >= 0 else sums[n]
                store_first(y, r * y_stride + column, total, columns - column)


@subroutine
def _mean_product(a: Any, b: Any, size: int) -> Any:
    total = splat(0)
    for j in range(0, size, LANES):
        total += first_lanes(load(a, j) * load(b, j), size - j, 0)
    return splat(lane_sum(total)) / size


@subroutine
def _subtract_mean(y: Any, x: Any, size: int) -> None:
    total = splat(0)
    for j in range(0, size, LANES):
        total += first_lanes(load(x, j), size - j, 0)
    mean = splat(lane_sum(total)) / size
    for j in range(0, size, LANES):
        store_first(y, j, load(x, j) - mean, size - j)


@subroutine
def _activated(c: Any, x: Any) -> Any:
    return _tanh(x) if c.uses_tanh else clip(x, c.low, c.high)


@subroutine
def _through_activation(c: Any, y: Any, dy: Any) -> Any:
    return dy * (1 - y * y) if c.uses_tanh else inside(y, c.low, c.high, dy)


class Recur(Arguments):
    """Every sequence starts from a zero state. The shapes begin with the sequences."""

    z: In  # [time_steps, gates, units]: what the input contributes to each gate
    offsets: In  # with layer normalization: [gates, units], the biases
    projection_bias: In  # optional
    y: Out  # [time_steps, outputs]
    gates: Out  # [time_steps, gates, units], activated
    states: Out  # [time_steps + 1, units]
    hidden: Out  # with a projection: [time_steps, units], its input
    normalized: Out  # with layer normalization: [time_steps, gates, units]
    inverses: Out  # with layer normalization: [time_steps, gates], of the deviations
    cell: Cell


@subroutine
def _open_gate(r: Any, moment: int, number: int, state: Any) -> None:
    """Take one gate from its sum of products to its value."""
    c, units = r.cell, r.cell.units
    row, own = moment * c.gates + number, number * units
    gate = at(r.gates, row * units)
    if present(c.peepholes):
        for j in range(0, units, LANES):
            store_first(gate, j, fma(load(c.peepholes, own + j), load(state, j), load(gate, j)), units - j)
    if present(c.scales):
        _subtract_mean(gate, gate, units)
        inverse = _inverse_deviation(_mean_product(gate, gate, units))
        r.inverses[row] = first_lane(inverse)
        for j in range(0, units, LANES):
            value = load(gate, j) * inverse
            store_first(r.normalized, row * units + j, value, units - j)
            store_first(gate, j, fma(value, load(c.scales, own + j), load(r.offsets, own + j)), units - j)
    for j in range(0, units, LANES):
        value = load(gate, j)
        store_first(gate, j, _activated(c, value) if number == c.gates - 2 else _logistic(value), units - j)


@subroutine
def _advance(r: Any, sequence: int, time: int) -> None:
    c, units, moment = r.cell, r.cell.units, sequence * r.cell.time_steps + time
    before, gates = at(r.states, (moment + sequence) * units), at(r.gates, moment * c.gates * units)
    after, forget = at(before, units), at(gates, (c.gates - 3) * units)
    hidden = at(r.hidden if present(c.projection) else r.y, moment * units)
    if time == 0:
        for j in range(0, units, LANES):
            store_first(before, j, splat(0), units - j)
    for number in range(c.gates - 1):
        _open_gate(r, moment, number, before)
    for j in range(0, units, LANES):
        kept = load(forget, j)
        taken = load(gates, j) if c.gates == 4 else 1 - kept
        state = fma(kept, load(before, j), taken * load(forget, units + j))
        store_first(after, j, clip(state, -c.cell_limit, c.cell_limit), units - j)
    _open_gate(r, moment, c.gates - 1, after)
    for j in range(0, units, LANES):
        store_first(hidden, j, load(forget, 2 * units + j) * _activated(c, load(after, j)), units - j)


@kernel
def recur(r: Recur, work: Work) -> None:
    """Assumes dense tensors, 3 or 4 gates, and as many outputs as units unless there is a projection."""
    c, length, units, outputs = r.cell, r.cell.time_steps, r.cell.units, r.cell.outputs
    wide = c.gates * units
    start, stop = share(c.sequences * work.count, work.part, work.parts, 1)
    for first in range(start, stop, _TOGETHER):
        rows = min(_TOGETHER, stop - first)
        for time in range(length):
            moment = first * length + time
            y, gates, z = at(r.y, moment * outputs), at(r.gates, moment * wide), at(r.z, moment * wide)
            sizes = (rows, outputs if time else 0, wide)
            _product(gates, length * wide, z, length * wide, at(y, -outputs), length * outputs, c.recurrent, sizes)
            for sequence in range(first, first + rows):
                _advance(r, sequence, time)
            if present(c.projection):
                hidden, bias_stride = at(r.hidden, moment * units), 0 if present(r.projection_bias) else -1
                sizes = (rows, units, outputs)
                _product(
                    y, length * outputs, r.projection_bias, bias_stride, hidden, length * units, c.projection, sizes
                )
                for row in range(0, rows * length * outputs, length * outputs):
                    for j in range(0, outputs, LANES):
                        store_first(y, row + j, clip(load(y, row + j), -c.output_limit, c.output_limit), outputs - j)


class RecurGradient(Arguments):
    dy: In
    y: In  # with a projection
    gates: In
    states: In
    normalized: In
    inverses: In
    dz: Out  # [time_steps, gates, units]
    d_offsets: Out  # with layer normalization: [time_steps, gates, units], the gradient just before each activation
    d_outputs: Out  # [time_steps, outputs]: the gradient of each output before its clip, later times included
    d_hidden: Out  # with a projection: [units]
    d_state: Out  # [units]
    cell: Cell


@subroutine
def _close_gate(g: Any, moment: int, number: int, d_state: Any) -> None:
    """Take the gradient in dz back through the gate's normalization, and add what its peephole passes on."""
    c, units = g.cell, g.cell.units
    row, own = moment * c.gates + number, number * units
    dz = at(g.dz, row * units)
    if present(c.scales):
        normalized = at(g.normalized, row * units)
        for j in range(0, units, LANES):
            value = load(dz, j)
            store_first(g.d_offsets, row * units + j, value, units - j)
            store_first(dz, j, value * load(c.scales, own + j), units - j)
        along = _mean_product(dz, normalized, units)
        _subtract_mean(dz, dz, units)
        for j in range(0, units, LANES):
            store_first(dz, j, (load(dz, j) - along * load(normalized, j)) * g.inverses[row], units - j)
    if present(c.peepholes):
        for j in range(0, units, LANES):
            store_first(d_state, j, fma(load(dz, j), load(c.peepholes, own + j), load(d_state, j)), units - j)


@subroutine
def _retreat(g: Any, sequence: int, time: int) -> None:
    c, units, moment = g.cell, g.cell.units, sequence * g.cell.time_steps + time
    before, d_state = at(g.states, (moment + sequence) * units), at(g.d_state, sequence * units)
    after, gates, dz = at(before, units), at(g.gates, moment * c.gates * units), at(g.dz, moment * c.gates * units)
    forget, d_forget = at(gates, (c.gates - 3) * units), at(dz, (c.gates - 3) * units)
    d_hidden = at(g.d_hidden, sequence * units) if present(c.projection) else at(g.d_outputs, moment * units)
    for j in range(0, units, LANES):
        shown, content, d = load(forget, 2 * units + j), _activated(c, load(after, j)), load(d_hidden, j)
        later = load(d_state, j) if time < c.time_steps - 1 else splat(0)
        store_first(d_forget, 2 * units + j, d * content * shown * (1 - shown), units - j)
        store_first(d_state, j, later + _through_activation(c, content, d * shown), units - j)
    _close_gate(g, moment, c.gates - 1, d_state)
    for j in range(0, units, LANES):
        d = inside(load(after, j), -c.cell_limit, c.cell_limit, load(d_state, j))
        kept, offered, old = load(forget, j), load(forget, units + j), load(before, j)
        if c.gates == 4:
            taken = load(gates, j)
            store_first(dz, j, d * offered * taken * (1 - taken), units - j)
        else:
            taken, old = 1 - kept, old - offered
        store_first(d_forget, j, d * old * kept * (1 - kept), units - j)
        store_first(d_forget, units + j, _through_activation(c, offered, d * taken), units - j)
        store_first(d_state, j, d * kept, units - j)
    for number in range(c.gates - 1):
        _close_gate(g, moment, number, d_state)


@kernel
def recur_gradient(g: RecurGradient, work: Work) -> None:
    """Assumes what `recur` wrote for the same cell, and that the cell's two matrices are now transposed."""
    c, length, units, outputs = g.cell, g.cell.time_steps, g.cell.units, g.cell.outputs
    wide, apart = c.gates * units, length * outputs
    start, stop = share(c.sequences * work.count, work.part, work.parts, 1)
    for first in range(start, stop, _TOGETHER):
        rows = min(_TOGETHER, stop - first)
        for time in range(length - 1, -1, -1):
            moment = first * length + time
            d, dy = at(g.d_outputs, moment * outputs), at(g.dy, moment * outputs)
            sizes = (rows, wide if time < length - 1 else 0, outputs)
            _product(d, apart, dy, apart, at(g.dz, (moment + 1) * wide), length * wide, c.recurrent, sizes)
            if present(c.projection):
                for row in range(0, rows * apart, apart):
                    for j in range(0, outputs, LANES):
                        y = load(g.y, moment * outputs + row + j)
                        passed = inside(y, -c.output_limit, c.output_limit, load(d, row + j))
                        store_first(d, row + j, passed, outputs - j)
                _product(at(g.d_hidden, first * units), units, d, -1, d, apart, c.projection, (rows, outputs, units))
            for sequence in range(first, first + rows):
                _retreat(g, sequence, time)
