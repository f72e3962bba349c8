"""From 3 x 3 filters to the spectra that Winograd's convolutions multiply by, and back for their gradient."""

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES, at, either, load, share, store, store_first, vectors
from ontrain.kernels.winograd.toom_cook import MOST_CELLS, MOST_POINTS, TAPS, line_transform

_filter_line, _filter_back_line = line_transform("filter"), line_transform("filter_back")


class Spectra(Arguments):
    """A matrix for each cell of a spectrum. Its rows are padded to whole register tiles."""

    row_stride: int
    cell_stride: int
    size: int  # of all the cells


class FilterTransform(Arguments):
    """Between filters [rows, TAPS, TAPS, columns] and their spectra. The sum of `shares` spectra goes back."""

    x: In
    y: Out
    rows: int
    columns: int
    row_stride: int  # these three are the filters'
    down_stride: int
    across_stride: int
    spectra: Spectra
    shares: int = 1
    then: Epilogue  # only an addend, and only on the way back
    formula: Static


@kernel
def spread_filters(f: FilterTransform, work: Work) -> None:
    """Assumes that the filters' columns are adjacent, and that a row of the spectra has room for whole vectors."""
    points, half = f.formula + TAPS - 1, vectors(MOST_CELLS)
    start, stop = share(f.rows, work.part, work.parts, 1)
    for row in range(start, stop):
        for c in range(0, f.columns, LANES):
            for j in range(TAPS):
                taps, stride = at(f.x, row * f.row_stride + j * f.across_stride + c), f.down_stride
                done = _filter_line(f, load(taps, 0), load(taps, stride), load(taps, 2 * stride), 0, 0, 0)
                for i in range(points):
                    half[TAPS * i + j] = done[i]
            for i in range(points):
                done = _filter_line(f, half[TAPS * i], half[TAPS * i + 1], half[TAPS * i + 2], 0, 0, 0)
                for j in range(points):
                    store(f.y, (i * points + j) * f.spectra.cell_stride + row * f.spectra.row_stride + c, done[j])


@kernel
def collect_filters(f: FilterTransform, work: Work) -> None:
    """Assumes that the filters' columns are adjacent. The addend may be y itself."""
    points, line, half, spectra = f.formula + TAPS - 1, vectors(MOST_POINTS), vectors(MOST_CELLS), f.spectra
    start, stop = share(f.rows, work.part, work.parts, 1)
    for part in range(f.shares):
        adds = part > 0 or reads_addend(f.then, work)
        addend = either(f.y, f.then.addend, part > 0)
        for row in range(start, stop):
            for c in range(0, f.columns, LANES):
                source = at(f.x, part * spectra.size + row * spectra.row_stride + c)
                for j in range(points):
                    for i in range(points):
                        line[i] = load(source, (i * points + j) * spectra.cell_stride)
                    done = _filter_back_line(f, line[0], line[1], line[2], line[3], line[4], line[5])
                    for i in range(TAPS):
                        half[MOST_POINTS * i + j] = done[i]
                for i in range(TAPS):
                    h = at(half, MOST_POINTS * i)
                    done = _filter_back_line(f, h[0], h[1], h[2], h[3], h[4], h[5])
                    for j in range(TAPS):
                        cell = row * f.row_stride + i * f.down_stride + j * f.across_stride + c
                        store_first(f.y, cell, done[j] + load(addend, cell) if adds else done[j], f.columns - c)
