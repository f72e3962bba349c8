"""Runs kernel calls at once on NumPy arrays, with NaN wherever a kernel has no business."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import FLOAT32, Buffer, Kind, View
from ontrain.kernels.machine.loading import addresses
from ontrain.kernels.step.control import CONTROL_SIZE
from ontrain.kernels.target import OVERREAD_BYTES, host

MARGIN = OVERREAD_BYTES // 4
CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Rig(Emitter):
    """Plans for `samples` invocations and runs `count` of them, each call in `threads` parts, last part first.

    With `in_place`, a result takes the place of whatever its call offers to overwrite.
    """

    def __init__(self, seed=0, samples=1, threads=1, count=None, in_place=False):
        self.random = np.random.default_rng(seed)
        self.target = host()
        self.samples = self.batch = samples
        self.threads, self.count, self.done, self.teams = threads, count or samples, 0, 1
        self.memory, self.kernels, self.in_place, self.overwritten = {}, [], in_place, []
        self._control = self.raw(np.zeros(CONTROL_SIZE))

    def parts(self, cycles):
        return self.threads

    def call(self, kernel, arguments, parts=1, *, flops=0, cadence=0, overwrites=()):
        self.kernels.append(kernel.name)
        if self.in_place and overwrites:
            self.memory[next(arguments.pointers("out", "inout")).buffer] = self.memory[overwrites[0]]
            self.overwritten.append(overwrites[0])
        row = np.array(arguments.encode(lambda view: self.cells(view).ctypes.data + view.byte_offset), np.int64)
        for part in reversed(range(parts)):
            work = np.array([self.count, 0, part, parts, self.done, self.teams, 0], np.int64)
            CALL(*addresses([kernel.variant(arguments.statics(), self.target)]))(row.ctypes.data, work.ctypes.data)
        for block in self.memory.values():
            assert np.isnan(block[:MARGIN]).all() and np.isnan(block[-MARGIN:]).all(), "a kernel wrote out of bounds"

    def scratch(self, shape, per_sample=False, dtype=FLOAT32):
        size = int(np.prod(shape)) * (self.samples if per_sample else 1)
        buffer = Buffer("scratch", Kind.LAYER_SCOPE, size, dtype)
        self.memory[buffer] = np.full(buffer.bytes // FLOAT32.itemsize + 2 * MARGIN, np.nan, np.float32)
        return View.of(buffer, shape, per_sample)

    lasting = scratch

    def constant(self, values):
        return self.raw(values) if values.dtype == np.int64 else self.put(values)

    @property
    def control(self):
        return self._control

    def cells(self, view):
        return self.memory[view.buffer][MARGIN:-MARGIN].view(view.dtype)

    def raw(self, values):
        view = self.scratch((values.size,), dtype=values.dtype)
        self.cells(view)[:] = values.ravel()
        return view

    def put(self, values, per_sample=False):
        view = self.scratch(values.shape[1:] if per_sample else values.shape, per_sample)
        self.cells(view)[: values.size] = values.ravel()
        return view

    def normal(self, *shape, per_sample=False):
        """A random tensor: its view, and its values in float64."""
        values = self.random.standard_normal((self.count, *shape) if per_sample else shape).astype(np.float32)
        return self.put(values, per_sample), np.asarray(values, np.float64)

    def get(self, view):
        shape, strides = view.shape, view.strides
        if view.sample_stride:
            shape, strides = (self.count, *shape), (view.sample_stride, *strides)
        return as_strided(
            self.cells(view)[view.offset :], shape, [view.dtype.itemsize * stride for stride in strides]
        ).copy()


def assert_close(got, want, tolerance=1e-5):
    """Every cell, relative to the tensor's own scale."""
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(np.abs(want).max(), 1e-30), equal_nan=False)
