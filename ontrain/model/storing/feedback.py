"""Rounding a kernel so that its errors cancel over the inputs that its layer sees.

An update of a fraction of a step rounds back to the old code, cell by cell. Here each cell's error is handed on to
the cells whose inputs move with its own, so the update builds up until a code changes (GPTQ, Frantar et al. 2022).
"""

from dataclasses import replace

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.graph import Quantization, Shape
from ontrain.graph.quantization import along_axis, dequantize, kernel_codes, quantize

_DAMPING = 0.01  # of the mean variance: the weight of directions in which no sample went
_MOST_RESCALING = 0.05


class Moments:
    """The mean and covariance of the rows that a kernel multiplies, the latter within blocks of `block` cells.

    `cells` is [groups, results, depth]: where in the flat kernel each factor of each sum lies.
    """

    def __init__(self, cells: np.ndarray, block: int) -> None:
        self.cells, (groups, _, depth) = cells, cells.shape
        self._blocks = ceil_div(depth, block)
        self._block = ceil_div(depth, self._blocks)
        self._count = 0
        self._origin = np.zeros((groups, 1, depth), np.float32)  # near the mean, so that the sums keep their digits
        self._sum = np.zeros((groups, 1, depth))
        self._products = np.zeros((groups * self._blocks, self._block, self._block), np.float32)

    def add(self, rows: np.ndarray) -> None:
        """`rows` is [groups, any, depth]."""
        if not self._count:
            self._origin = rows.mean(1, keepdims=True)
        rows = rows - self._origin
        self._count += rows.shape[1]
        self._sum += rows.sum(1, keepdims=True)
        blocks = self._split(rows)
        self._products += blocks @ blocks.transpose(0, 2, 1)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self._count

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._products).all())

    def _split(self, rows: np.ndarray) -> np.ndarray:
        """[groups, any, depth] as [groups x blocks, block, any], filled up with zeros."""
        groups, count, depth = rows.shape
        padded = np.zeros((groups, self._blocks * self._block, count), rows.dtype)
        padded[:, :depth] = rows.transpose(0, 2, 1)
        return padded.reshape(-1, self._block, count)

    def in_blocks(self, kernel: np.ndarray) -> np.ndarray:
        return self._split(kernel.ravel()[self.cells])

    def as_stored(self, blocks: np.ndarray, shape: Shape) -> np.ndarray:
        groups, results, depth = self.cells.shape
        flat = np.empty(self.cells.size, blocks.dtype)
        flat[self.cells] = blocks.reshape(groups, -1, results)[:, :depth].transpose(0, 2, 1)
        return flat.reshape(shape)

    def metric(self, centred: bool) -> np.ndarray:
        """For each block, the H by which an error e in the kernel costs e H e. A bias takes up the mean's part."""
        offset = self._split(self._sum / self._count)
        metric = self._products / np.float64(self._count) - offset * offset.transpose(0, 2, 1)
        diagonal = np.arange(self._block)
        variance = metric[:, diagonal, diagonal].mean(1, keepdims=True).clip(0)
        mean = self._split(self.mean)
        if not centred:
            metric += mean * mean.transpose(0, 2, 1)
        # The second term outweighs the rounding of the sums, which could make H indefinite.
        metric[:, diagonal, diagonal] += _DAMPING * variance + 1e-5 * np.square(mean).mean(1) + 1e-30
        return metric

    def shift(self, error: np.ndarray) -> np.ndarray:
        """What an error in the kernel adds to each result, on average."""
        return (error.ravel()[self.cells] * self.mean).sum(2).ravel()


def round_together(
    values: np.ndarray, grid: Quantization, dtype: str, moments: Moments, *, centred: bool, may_rescale: bool
) -> tuple[np.ndarray, Quantization]:
    """Codes, and their grid. With `centred`, the caller adds the error's `shift` to the bias."""
    metric = moments.metric(centred)

    def rescaled(codes: np.ndarray) -> Quantization:
        """A scale is not rounded, so it can carry the part of an update that changes a channel's gain."""
        if not may_rescale:
            return grid
        rounded = dequantize(codes, grid)
        pull = moments.as_stored(metric @ moments.in_blocks(rounded), values.shape)
        others = tuple(axis for axis in range(values.ndim) if len(grid.scale) == 1 or axis != grid.axis)
        missing, present = ((pull * each).sum(others).ravel() for each in (values - rounded, rounded))
        gain = np.divide(missing, present, np.zeros_like(missing), where=present > 0)
        return replace(grid, scale=(grid.scale * (1 + gain.clip(-_MOST_RESCALING, _MOST_RESCALING))).astype(np.float32))

    nearest = quantize(values, grid, dtype)
    if np.array_equal(dequantize(nearest, grid), values):
        return nearest, grid
    grid = rescaled(nearest)
    scale, zero_point = (along_axis(each, grid.axis, values.ndim) for each in (grid.scale, grid.zero_point))
    low, high = (end - zero_point for end in kernel_codes(dtype))
    codes = (_steps(values, nearest - zero_point, scale, low, high, moments, metric) + zero_point).astype(nearest.dtype)
    return codes, rescaled(codes)


def round_to_halves(values: np.ndarray, moments: Moments) -> np.ndarray:
    """The same for float16, where each cell has a step of its own. It holds any whole number of them up to 2048."""
    nearest = values.astype(np.float16)
    step = np.spacing(np.abs(nearest).clip(max=32768)).astype(np.float32)
    most = np.minimum(2048, np.finfo(np.float16).max / step)
    return _steps(values, nearest / step, step, -most, most, moments, moments.metric(centred=False)) * step


def _steps(
    values: np.ndarray,
    nearest: np.ndarray,
    step: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    moments: Moments,
    metric: np.ndarray,
) -> np.ndarray:
    """Each value as a whole number of its steps. No block ends worse than with `nearest`, and zeros stay zero."""
    spread = (np.broadcast_to(each, values.shape).astype(np.float32) for each in (values, nearest, step, low, high))
    wanted, plain, step, low, high = map(moments.in_blocks, spread)
    fed = _feed_back(wanted, step, low * (wanted != 0), high * (wanted != 0), metric)
    costs = [((error := wanted - steps * step) * (metric @ error)).sum(1, keepdims=True) for steps in (fed, plain)]
    return moments.as_stored(np.where(costs[0] < costs[1], fed, plain), values.shape)


def _feed_back(
    wanted: np.ndarray, step: np.ndarray, low: np.ndarray, high: np.ndarray, metric: np.ndarray
) -> np.ndarray:
    """Whole steps for [blocks, block, results], one cell of every block at a time."""
    blocks = np.arange(len(metric))[:, None]
    # The cells with the largest inputs go first, while many are left to make up for them.
    order = np.argsort(-np.diagonal(metric, axis1=1, axis2=2), axis=1, kind="stable")
    backwards = order[:, ::-1]
    factor = np.linalg.cholesky(metric[blocks[..., None], backwards[..., None], backwards[:, None]])[:, ::-1, ::-1]
    # shares[:, j, i] is how much of cell i's error the later cell j makes up for.
    shares = np.ascontiguousarray((factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).transpose(0, 2, 1), "f")
    wanted, step, low, high = (array[blocks, order] for array in (wanted, step, low, high))
    per_step = np.divide(1, step, np.zeros_like(step), where=step > 0)
    errors, steps = np.zeros_like(wanted), np.empty_like(wanted)
    for cell in range(wanted.shape[1]):
        target = wanted[:, cell] + (shares[:, cell, None, :cell] @ errors[:, :cell])[:, 0]
        steps[:, cell] = np.rint(target * per_step[:, cell]).clip(low[:, cell], high[:, cell])
        errors[:, cell] = wanted[:, cell] - steps[:, cell] * step[:, cell]
    return steps[blocks, np.argsort(order, axis=1)]
